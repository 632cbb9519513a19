// What a source tells a rank about each token that it sends there, and what that rank keeps of it.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

// Tokens, and places among an expert's tokens, have this many bits.
constexpr u32 kIndexBits = 20;
constexpr u32 kIndexMask = (1u << kIndexBits) - 1;

// As one worker sees it: the token, and its own top-k entry.
struct TokenRecord {
    u32 partialAndToken;
    u32 entries; // a mask of those that are routed to the rank
    u32 expertAndIndex;
    float weight;

    SHUNT_INLINE u32 token() const { return partialAndToken & kIndexMask; }

    // How many lower ranks the token also visits.
    SHUNT_INLINE u32 partial() const { return partialAndToken >> kIndexBits; }

    SHUNT_INLINE u32 localExpert() const { return expertAndIndex >> kIndexBits; }

    // How many earlier tokens of the source chose the same expert.
    SHUNT_INLINE u32 index() const { return expertAndIndex & kIndexMask; }

    template <typename S>
    SHUNT_INLINE bool isRouted() const {
        return entries >> Entry<S>::k() & 1;
    }

    template <typename S>
    SHUNT_INLINE bool leads() const {
        return Entry<S>::k() + 1 == __ffs(entries);
    }

    // For the entries that are routed to the peer.
    template <typename S>
    SHUNT_INLINE void send(const Step<S>& step, u32 peer, u32 position) const {
        WordPair* there = step.recordIn(step.routingFor(peer), position);
        storeRelaxed(there + 1 + Entry<S>::k(), {step.tagged(expertAndIndex), step.tagged(__float_as_uint(weight))});
        if (leads<S>()) storeRelaxed(there, {step.tagged(partialAndToken), step.tagged(entries)});
    }
    // For all of a token's entries; lanes past the last get that one. Returns whether the record had come.
    template <typename S>
    SHUNT_INLINE bool read(const Step<S>& step, u32 source, u32 position) {
        const WordPair* words = step.recordIn(step.routingFrom(source), position);
        const WordPair token = loadRelaxed(words);
        const WordPair entry = loadRelaxed(words + 1 + min(Entry<S>::k(), S::kTopK - 1));
        *this = {u32(token.first), u32(token.second), u32(entry.first), __uint_as_float(entry.second)};
        return step.isCurrent(token) & (!isRouted<S>() | step.isCurrent(entry));
    }

    // The same, with the wait. False on failure.
    template <typename S>
    SHUNT_INLINE bool receive(const Step<S>& step, u32 source, u32 position) {
        const auto hasArrived = [&] { return read(step, source, position); };
        return hasArrived() || S::kMasks || step.isInternode(source) || step.signals.awaitArrival(source, hasArrived);
    }
};

// The row of the output that an entry becomes. `index` counts its expert's rows from all sources.
template <typename S>
SHUNT_INLINE u32 slotOf(const Step<S>& step, u32 source, u32 position, u32 localExpert, u32 index) {
    if constexpr (!S::kExpertMajor) return source * step.a.maxTokens + position;
    return localExpert * step.ranks() * step.a.maxTokens + index;
}

// For all entries of a token that has come: writes its ids and weights, and keeps what combine will need.
template <typename S>
SHUNT_INLINE void keepArrival(const Step<S>& step, const TokenRecord& record, u32 number, u32 source, Mode ofSource,
                              u32 position, u32 slot) {
    const Arguments& a = step.a;
    const u32 k = Entry<S>::k();
    const bool routed = record.isRouted<S>();
    const bool isRow = S::kExpertMajor ? routed : record.leads<S>();
    a.kept.outputs[number * S::kTopK + k] = {isRow ? int(slot) : -1,
                                             S::kExpertMajor && a.weighted ? record.weight : 1.0f};
    if (record.leads<S>()) {
        const u32 wantsMarked = step.says(ofSource, Mode::kWantsMarked) ? Arrival::kWantsMarked : 0;
        a.kept.arrivals[number] = {step.isInternode(source) ? position : record.token(), u16(source),
                                   u16(record.partial() | wantsMarked)};
    }
    if constexpr (S::kExpertMajor) {
        if (routed && a.receivedTopK.weights != nullptr) a.receivedTopK.weights[slot] = record.weight;
    } else {
        routed ? a.receivedTopK.write(slot * S::kTopK + k, record.localExpert(), record.weight)
               : a.receivedTopK.clear(slot * S::kTopK + k);
    }
}

} // namespace shunt::ll
