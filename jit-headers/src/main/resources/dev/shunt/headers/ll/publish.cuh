// The sending half of low-latency dispatch. Each rank gets a list of the tokens that it needs, already numbered, and
// the rows go to the outbox or to that rank's mirror, unless they are lent where they lie.
#pragma once

#include "ep/scaled_scatter.cuh"
#include "ll/tally.cuh"

namespace shunt::ll {

// Starts the reads that publishing would otherwise wait for one after another: the routing, then the first rows.
template <typename S>
SHUNT_INLINE void prefetchInput(const Arguments& a, const Span<S>& span) {
    constexpr u32 kSectorBytes = 32;
    constexpr u32 kLineBytes = 128;
    const u32 offset = threadIdx.x * kSectorBytes;
    const u32 entries = a.topK.ids == nullptr ? 0 : a.batch * S::kTopK;
    if (offset < entries * a.topK.idBytes) prefetch(static_cast<const u8*>(a.topK.ids) + offset);
    if (offset < entries * sizeof(float)) prefetch(a.topK.weights + offset / sizeof(float));
    if (offset < a.placement.experts * sizeof(u32)) prefetch(a.placement.table + offset / sizeof(u32));
    constexpr u32 kWidening = S::kInputBytes / S::kRowBytes;
    const u32 at = span.headBytes * kWidening + threadIdx.x * kLineBytes;
    if (at < span.tileAt(span.first).endByte() * kWidening) {
        prefetchToL2(a.cargo.input + u64(span.first) * S::kInputBytes + at);
    }
}

template <typename S>
struct Publisher {
    using E = Entry<S>;
    const Step& step;
    Numbering<S>& tally;
    ScatterFor<S>& scatter;
    Span<S>& ownList; // gets the part of the rank's list for itself that this block wrote

    SHUNT_INLINE void run(const Span<S>& span) const {
        if (threadIdx.x == 0) ownList = {};
#pragma unroll 1
        for (u32 chunk = 0; chunk == 0 || chunk < step.a.batch; chunk += step.a.buckets.chunkTokens()) {
            const u32 end = min(step.a.batch, chunk + step.a.buckets.chunkTokens());
            markChunk(chunk, end);
            if (end == step.a.batch) sendCounts();
#pragma unroll 1
            for (u32 token = max(span.first, chunk); token < min(span.end, end); token += S::kTileRows) {
                const auto tile = span.tileAt(token, end);
                const bool anyLeaves = anyWorker(E::warpIsIn(tile) && describe(span, tile, chunk));
                if (anyLeaves) {
                    scatter.template run<Reuse::kNone, Reuse::kSoon>(tile, S::isAligned(step.a.cargo.input),
                                                                     step.a.cargo);
                    syncWorkers();
                }
            }
        }
        handOff<kRows>();
        if (!step.isSplit()) tally.keepOwnTotals(step);
    }

private:
    SHUNT_INLINE Route routeAt(u32 index) const {
        return step.a.topK.ids == nullptr ? Route{step.a.kept.routes[index]}
                                          : step.a.placement.locate(step.a.topK.idAt(index));
    }

    // Every block marks all of the rank's tokens, which is faster than hearing from the others. Synchronizes.
    SHUNT_INLINE void markChunk(u32 first, u32 end) const {
        constexpr u32 kInFlight = 3;
        if (first != 0) syncWorkers();
        tally.beginChunk(step.a.buckets, first == 0);
        syncWorkers();
        const u32 entries = (end - first) * S::kTopK;
#pragma unroll 1
        for (u32 base = threadIdx.x; base < entries; base += kInFlight * kWorkers) {
            Route routes[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                routes[i] = routeAt(first * S::kTopK + min(base + i * kWorkers, entries - 1));
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                if (base + i * kWorkers < entries) tally.markRoute(step, routes[i], (base + i * kWorkers) / S::kTopK);
            }
        }
        syncWorkers();
    }

    // To the peers that this block serves, starting with the warps that are least likely to have a tile to describe.
    SHUNT_INLINE void sendCounts() const {
        const u32 first = (kWorkerWarps - 1 - warpIndex()) * gridDim.x + blockIdx.x;
#pragma unroll 1
        for (u32 peer = first; peer < step.ranks(); peer += kWorkerWarps * gridDim.x) {
            if ((peer == step.rank() && !step.isSplit()) || step.isAbsent(peer)) continue;
            u32* there = step.counts(step.listFor(peer));
#pragma unroll 1
            for (u32 column = laneIndex(); column < step.a.rankBuckets; column += kWarpSize) {
                there[column] = tally.total(step.a.buckets, tally.bucketOf(step, peer) + column);
            }
        }
        __syncwarp();
        handOff<kReady>();
    }

    // The whole route of this worker's entry, which is kept for combine and for dispatching again.
    SHUNT_INLINE Route resolveEntry(bool present, bool owned, u32 token, float& weight) const {
        const Arguments& a = step.a;
        const u32 index = token * S::kTopK + E::k();
        if (present) weight = (a.topK.ids != nullptr ? a.topK.weights : a.kept.weights)[index];
        if (a.topK.ids == nullptr) return {present ? a.kept.routes[index] : Route::kNone};
        const i64 id = present ? a.topK.idAt(index) : -1;
        const Route route = resolve<S>(a.placement.locate(id), weight);
        if (owned) {
            a.kept.routes[index] = route.word;
            a.kept.weights[index] = weight;
            if (id != -1 && !a.placement.holds(id)) step.reportInput(kBadId, token, id, a.placement.experts);
        }
        __syncwarp();
        return route;
    }

    // Returns whether this worker's entry needs its row staged.
    SHUNT_INLINE bool describe(const Span<S>& span, const Span<S>& tile, u32 chunk) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const bool owned = present && E::row() >= tile.firstOwnedIndex();
        const u32 token = tile.first + E::row();
        float weight = 0;
        const Route route = step.unlessAbsent(resolveEntry(present, owned, token, weight));
        const bool here = route.rank() == step.rank();
        const u32 sameRank = E::matching(route.rank());
        const bool pushed = step.note() & kPushed;
        const bool leaves = route.leads() && (!here || step.isSplit()) && !step.lends();
        const bool far = route.exists() && step.isFar(route.rank());
        const u32 leaving = E::where(leaves && !far);

        // Add the token to the list of each rank that it visits. A block reads its own list back, so writes all of it.
        const u32 target = route.exists() ? route.rank() : step.rank();
        const u32 position = present ? tally.indexIn(step.a.buckets, tally.bucketOf(step, target), token - chunk) : 0;
        if (route.exists() && (owned || here)) {
            const u32 index =
                S::kExpertMajor ? tally.indexIn(step.a.buckets, tally.bucketOf(step, route), token - chunk) : 0;
            u8* list = step.listFor(target);
            if (far) a.kept.ownSlots[token * S::kTopK + E::k()] = position;
            step.choices(list)[position * S::kTopK + E::k()] = {route.localExpert() << kIndexBits | index, weight};
            if (route.leads()) {
                step.listings(list)[position] = {
                    (leaving != 0 && !pushed ? Listing::kInOutbox : 0) | route.share() << kIndexBits | token, sameRank};
            }
        }

        const bool staysToo = E::where(here) != 0;
        if (present && E::k() == 0 && (token == span.first || token == span.end - 1)) {
            const u32 before = tally.indexIn(step.a.buckets, tally.bucketOf(step, step.rank()), token - chunk);
            if (token == span.first) {
                ownList.first = before;
                ownList.headBytes = staysToo ? span.headBytes : 0;
            }
            if (token == span.end - 1) {
                ownList.end = before + staysToo;
                ownList.tailBytes = staysToo ? span.tailBytes : 0;
            }
        }

        // A pushed row goes to each rank that wants it; a pulled one goes to the outbox once.
        u8* destination = nullptr;
        if (leaves && far) {
            destination = step.farRows(step.listFor(target)) + u64(position) * S::kWireBytes;
        } else if (leaves && (pushed || E::countEarlier(leaving) == 0)) {
            destination = step.stagedRows(pushed ? target : step.rank(), step.rank()) +
                          u64(pushed ? position : token) * S::kWireBytes;
        }
        scatter.describe(present, Source<S>::ofToken(a.cargo, token), Destination<S>::onWire(destination));
        return leaves;
    }
};

} // namespace shunt::ll
