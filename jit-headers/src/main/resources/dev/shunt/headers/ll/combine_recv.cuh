// The receiving half of low-latency combine: a source sums the terms of each of its tokens, in rank order, and within
// a rank in top-k order. A term is a rank's partial sum, or a row of an output that this rank may read.
#pragma once

#include "ll/combine_send.cuh"
#include "ll/token_sum.cuh"

namespace shunt::ll {

template <typename S>
struct Totals {
    using E = Entry<S>;
    const Step<S>& step;
    ReduceFor<S>& reduce;
    const u8** outputs; // in shared memory: each peer's, or null if it pushes
    const bool marked;

    // Before the step opens, for workers: the entries of a warp's first token.
    static SHUNT_INLINE void prefetchEntries(const Arguments& a) {
        const u32 token = warpFromFirst() * a.warpStretches / TokenSum<S>::kPerRow;
        if (token >= a.batch || laneIndex() >= S::kTopK) return;
        prefetch(a.kept.routes + token * S::kTopK + laneIndex());
        prefetch(a.kept.slots + token * S::kTopK + laneIndex());
        if constexpr (S::kExpertMajor) prefetch(a.kept.weights + token * S::kTopK + laneIndex());
    }

    SHUNT_INLINE void run() const {
        if (!marked && !step.isAlone() && anyWorker(!awaitPeers())) return;
        if constexpr (S::kSumsByWarps) {
            sumByWarps();
        } else {
            sumByTiles();
        }
    }

private:
    // Whether the first tile is described, and its first rows prefetched, while the peers' signals are on their way.
    static constexpr bool kPrefetchesFirst = S::kCompresses && S::kHasRoom;

    // Learns where each rank's terms are, and otherwise waits for them too.
    SHUNT_INLINE bool awaitPeers() const {
        return holdsForWriters([&](u32 peer) {
            Header header = step.peekHeader(peer);
            if (!step.awaitHeader(peer, header)) return false;
            outputs[peer] =
                step.says(header.mode(), Mode::kZeroCopy) ? step.resolve(peer, header.windowOffset()) : nullptr;
            return kPrefetchesFirst || step.awaitSignal(peer, kRows);
        });
    }

    template <typename Check>
    SHUNT_INLINE bool holdsForWriters(Check holds) const {
        return step.holdsForAll(
            step.ranks(), [&](u32 peer) { return (peer == step.rank() && !step.stagesOwnSums()) || holds(peer); });
    }

    struct Described {
        u32 terms;
        bool aligned;
        bool sound;
    };

    // For all entries of a token, which becomes this `row` of the terms.
    SHUNT_INLINE Described describe(bool present, u32 token, u32 row) const {
        const Arguments& a = step.a;
        const u32 index = token * S::kTopK + E::k();
        Route route = {Route::kNone};
        Term term = {nullptr, 1.0f, 0};
        u32 slot = 0;
        if (present) { // loaded together, before the route says which are needed
            route = step.unlessAbsent({a.kept.routes[index]});
            if (S::kExpertMajor && a.weighted) term.weight = a.kept.weights[index];
            slot = a.kept.slots[index];
        }

        // Find the output that the entry is a row of, or else the partial sum that it is part of.
        const u32 peer = route.rank();
        const bool own = peer == step.rank() && !step.stagesOwnSums();
        const u8* output = own ? a.tensors.input : route.exists() && !marked ? outputs[peer] : nullptr;
        bool sound = true;
        if (S::kExpertMajor && output != nullptr && !own) {
            const u64* address = PartialSums<S>::slotWord(step, step.routingFrom(peer), token, E::k());
            u64 word = loadRelaxed(address);
            sound = step.awaitWords(peer, address, word);
            slot = sound ? word : 0;
        }
        if (output != nullptr) {
            term.row = output + u64(slot) * S::kRowBytes;
            if (S::kCompresses && own) term.flags = Term::kPrefetched;
        } else if (route.exists()) {
            term.row = step.isInternode(peer) ? step.networkRow(step.routingFrom(peer), slot)
                                              : step.partialSum(step.rank(), peer, token, route.partial(), marked);
            term.weight = 1.0f;
            term.flags = marked ? Term::kMarked | peer << Term::kRankShift : S::kDiscardsPartials ? Term::kStaged : 0;
        }
        __syncwarp();
        const u32 terms = reduce.describeSum(present, route.exists() ? peer : Route::kNone, output == nullptr, term,
                                             a.tensors.output + u64(token) * S::kRowBytes, row);
        return {terms, S::isAligned(output) && S::isAligned(a.tensors.output), sound};
    }

    // Each warp takes a run of stretches, and describes their tokens for itself.
    SHUNT_INLINE void sumByWarps() const {
        using Stretches = TokenSum<S>;
        const Arguments& a = step.a;
        const u32 first = warpFromFirst() * a.warpStretches;
        const u32 end = min(first + a.warpStretches, a.batch * Stretches::kPerRow);
#pragma unroll 1
        for (u32 stretch = first; stretch < end;) {
            const u32 warp = warpIndex(); // here, so that no register keeps what follows from it
            const u32 token = stretch / Stretches::kPerRow;
            const u32 ofToken = token * Stretches::kPerRow;
            const Described found = describe(laneIndex() < S::kTopK, token, warp);
            const bool aligned = __all_sync(kWholeWarp, found.aligned);
            __syncwarp();
            const Stretches sum(step, reduce.terms + warp * S::kTopK, uniform(found.terms));
            const u32 last = min(min(end - ofToken, Stretches::kPerRow) * Stretches::kStride, S::kRowBytes);
            const bool sound = found.sound && sum.run(a.tensors.output + u64(token) * S::kRowBytes,
                                                      (stretch - ofToken) * Stretches::kStride, last, aligned);
            if (!allRejoin(sound)) return;
            __syncwarp();
            stretch = ofToken + Stretches::kPerRow;
        }
    }

    SHUNT_INLINE void sumByTiles() const {
        const auto span = Span<S>::ofBlock(step.a.batch);
#pragma unroll 1
        for (u32 token = span.first; token < span.end || (kPrefetchesFirst && token == span.first);
             token += S::kTileRows) {
            if (token != span.first) syncWorkers();
            const auto tile = span.tileAt(token);
            const bool aligned =
                !anyWorker(E::teamIsIn(tile) && !describe(E::isIn(tile), token + E::row(), E::row()).aligned);
            if constexpr (kPrefetchesFirst) {
                if (token == span.first && !step.isAlone()) {
                    reduce.prefetchFirst(tile);
                    if (anyWorker(!holdsForWriters([&](u32 peer) { return step.awaitSignal(peer, kRows); }))) return;
                }
            }
            if (!kPrefetchesFirst || token < span.end) reduce.run(Rows::kTokens, tile, aligned, step.a.tensors);
        }
    }
};

} // namespace shunt::ll
