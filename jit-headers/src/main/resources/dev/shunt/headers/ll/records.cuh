// What a source tells a rank about each token that it sends there, and what that rank keeps of it.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

// Tokens, and places among an expert's tokens, have this many bits.
constexpr u32 kIndexBits = 20;
constexpr u32 kIndexMask = (1u << kIndexBits) - 1;

// As one worker sees it: the token, and its own top-k entry.
template <typename S>
struct TokenRecord {
    using E = Entry<S>;

    u32 partialAndToken;
    typename E::Mask entries; // a mask of those that are routed to the rank
    u32 expertAndIndex;
    float weight;

    SHUNT_INLINE u32 token() const { return partialAndToken & kIndexMask; }

    // How many lower ranks the token also visits.
    SHUNT_INLINE u32 partial() const { return partialAndToken >> kIndexBits; }

    SHUNT_INLINE u32 localExpert() const { return expertAndIndex >> kIndexBits; }

    // How many earlier tokens of the source chose the same expert.
    SHUNT_INLINE u32 index() const { return expertAndIndex & kIndexMask; }

    SHUNT_INLINE bool isRouted() const { return entries >> E::k() & 1; }
    SHUNT_INLINE bool leads() const { return E::k() == lowestBit(entries); }

    // For the entries that are routed to the peer.
    SHUNT_INLINE void send(const Step<S>& step, u32 peer, u32 position) const {
        WordPair* there = step.recordIn(step.routingFor(peer), position);
        storeRelaxed(there + 1 + E::k(), {step.tagged(expertAndIndex), step.tagged(__float_as_uint(weight))});
        if (leads()) storeRelaxed(there, {step.tagged(partialAndToken), step.tagged(entries)});
        if (E::kSpansWarps && leads())
            storeRelaxed(there + 1 + S::kTopK, {step.tagged(u64(entries) >> 32), step.tagged(0)});
    }
    // For all of a token's entries; lanes past the last get that one. Returns whether the record had come.
    SHUNT_INLINE bool read(const Step<S>& step, u32 source, u32 position) {
        const WordPair* words = step.recordIn(step.routingFrom(source), position);
        const WordPair token = loadRelaxed(words);
        const WordPair entry = loadRelaxed(words + 1 + min(E::k(), S::kTopK - 1));
        *this = {u32(token.first), u32(token.second), u32(entry.first), __uint_as_float(entry.second)};
        const WordPair last = E::kSpansWarps ? loadRelaxed(words + 1 + S::kTopK) : token;
        if constexpr (E::kSpansWarps) entries |= last.first << 32;
        return step.isCurrent(token) & step.isCurrent(last) & (!isRouted() | step.isCurrent(entry));
    }

    // The same, with the wait. False on failure.
    SHUNT_INLINE bool receive(const Step<S>& step, u32 source, u32 position) {
        const auto hasArrived = [&] { return read(step, source, position); };
        return hasArrived() || S::kMasks || step.isInternode(source) || step.signals.awaitArrival(source, hasArrived);
    }
};

// The row of the output that an entry becomes. `index` counts its expert's rows from all sources.
template <typename S>
SHUNT_INLINE u32 slotOf(const Step<S>& step, u32 source, u32 position, u32 localExpert, u32 index) {
    if constexpr (!S::kExpertMajor) return step.senderIndexOf(source) * step.a.groupRows + position;
    return localExpert * step.a.groupRows + index;
}

// For all entries of a token that has come: writes its ids and weights, and keeps what combine will need.
template <typename S>
SHUNT_INLINE void keepArrival(const Step<S>& step, const TokenRecord<S>& record, u32 number, u32 source, Mode ofSource,
                              u32 position, u32 slot) {
    const Arguments& a = step.a;
    const u32 k = Entry<S>::k();
    const bool routed = record.isRouted();
    const bool isRow = S::kExpertMajor ? routed : record.leads();
    a.kept.outputs[number * S::kTopK + k] = {isRow ? int(slot) : -1,
                                             S::kExpertMajor && a.weighted ? record.weight : 1.0f};
    if (record.leads()) {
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
