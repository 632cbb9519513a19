// The sending half of low-latency dispatch. Each rank gets a list of the tokens that it needs, already numbered, and
// the rows go to the outbox or to that rank's mirror, unless they are lent where they lie.
#pragma once

#include "ep/scaled_scatter.cuh"
#include "ll/tally.cuh"

namespace shunt::ll {

template <typename S>
SHUNT_INLINE void prefetchRouting(const Arguments& a) {
    const u32 offset = threadIdx.x * kSectorBytes;
    const u32 entries = a.topK.ids == nullptr ? 0 : a.batch * S::kTopK;
    if (offset < entries * a.topK.idBytes) prefetch(static_cast<const u8*>(a.topK.ids) + offset);
    if (offset < entries * sizeof(float)) prefetch(a.topK.weights + offset / sizeof(float));
    if (offset < a.placement.experts * sizeof(u32)) prefetch(a.placement.table + offset / sizeof(u32));
}

// A rank's own rows are not listed unless the call is split: the block that has a token's bytes also delivers them.
// If all its tokens are one tile, a worker keeps its entry in hand. Otherwise they wait in the rank's own list, by
// token, and either way the listing has the token's position in place of the token.
struct OwnEntry : Listed {
    bool inHand;
};

template <typename S>
struct Publisher {
    using E = Entry<S>;
    const Step& step;
    Numbering<S>& tally;
    ScatterFor<S>& scatter;

    SHUNT_INLINE void run(const Span<S>& span, OwnEntry& own) const {
        const Arguments& a = step.a;
#pragma unroll 1
        for (u32 chunk = 0;; chunk += a.buckets.chunkTokens()) {
            const u32 end = min(a.batch, chunk + a.buckets.chunkTokens());
            const u32 first = max(span.first, chunk);
            markChunk(chunk, end);
            // The first tile, which may be empty, is resolved while the last warps are still marking.
#pragma unroll 1
            for (u32 token = first; token == first || token < min(span.end, end); token += S::kTileRows) {
                const auto tile = span.tileAt(token, max(token, end));
                const bool describes = token < span.end && E::warpIsIn(tile);
                const Chosen chosen = describes ? resolveEntry(tile) : Chosen{};
                if (token == first) syncWorkers();
                if (token == first && end == a.batch) sendCounts();
                if (describes) own.inHand = tile.rows() == span.rows();
                if (anyWorker(describes && describe(tile, chunk, chosen, own))) {
                    scatter.template run<Reuse::kNone, Reuse::kSoon>(tile, S::isAligned(a.cargo.input), a.cargo);
                    syncWorkers();
                }
            }
            if (end == a.batch) break;
            tally.advance(a.buckets);
            syncWorkers();
        }
        handOff<kRows>();
    }

private:
    struct Chosen {
        Route route;
        float weight;
    };

    SHUNT_INLINE bool isRouted() const {
        return step.a.topK.ids == nullptr;
    }

    // The caller's ids and weights, or else the kept routes in their place.
    SHUNT_INLINE TopK routing() const {
        return isRouted() ? TopK{step.a.kept.routes, step.a.kept.weights, sizeof(Route)} : step.a.topK;
    }

    // Every block marks all of the rank's tokens, which is faster than hearing from the others.
    SHUNT_INLINE void markChunk(u32 first, u32 end) const {
        constexpr u32 kInFlight = 3;
        const u32 entries = (end - first) * S::kTopK;
#pragma unroll 1
        for (u32 base = (kWorkerWarps - 1 - warpIndex()) * kInFlight * kWarpSize; base < entries;
             base += kInFlight * kWorkers) {
            const auto entry = [&](u32 i) { return min(base + i * kWarpSize + laneIndex(), entries - 1); };
            Route routes[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const i64 id = routing().idAt(first * S::kTopK + entry(i));
                const Route located = step.a.placement.locate(id);
                routes[i] = {isRouted() ? u32(id) : located.word};
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) tally.markRoute(step, routes[i], entry(i) / S::kTopK);
        }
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
    SHUNT_INLINE Chosen resolveEntry(const Span<S>& tile) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 token = tile.first + E::row();
        const u32 index = (present ? token * S::kTopK + E::k() : 0);
        const i64 id = routing().idAt(index) | (present ? 0 : -1);
        float weight = routing().weights[index];
        if (isRouted()) return {{u32(id)}, weight};
        const Route route = resolve<S>(a.placement.locate(id), weight);
        if (present && E::row() >= tile.firstOwnedIndex()) {
            a.kept.routes[index] = route.word;
            a.kept.weights[index] = weight;
            if (id != -1 && !a.placement.holds(id)) step.reportInput(kBadId, token, id, a.placement.experts);
        }
        __syncwarp();
        return {route, weight};
    }

    SHUNT_INLINE void setAside(u32 token, const OwnEntry& own) const {
        u8* list = step.staged(step.rank(), step.rank() * step.a.staging.listStride);
        step.choices(list)[token * S::kTopK + E::k()] = own.choice;
        if (E::k() == max(__ffs(own.listing.choices), 1) - 1) step.listings(list)[token] = own.listing;
    }

    // Returns whether this worker's entry needs its row staged.
    SHUNT_INLINE bool describe(const Span<S>& tile, u32 chunk, const Chosen& chosen, OwnEntry& own) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const bool owned = present && E::row() >= tile.firstOwnedIndex();
        const u32 token = tile.first + E::row();
        const Route route = step.unlessAbsent(chosen.route);
        const bool stays = route.rank() == step.rank() && !step.isSplit();
        const bool goes = route.exists() && !stays;

        // Number the entry among the tokens of its rank and of its expert.
        const u32 target = route.exists() ? route.rank() : step.rank();
        const u32 place = present ? token - chunk : 0;
        const u32 ofRank = tally.bucketOf(step, target);
        const u32 ofExpert = S::kExpertMajor && route.exists() ? tally.bucketOf(step, route) : ofRank;
        u32 numbers[2];
        tally.number(a.buckets, {ofRank, ofExpert}, place, numbers);
        const u32 position = numbers[0];
        const u32 index = S::kExpertMajor ? numbers[1] : 0;
        own.choice = {route.localExpert() << kIndexBits | index, chosen.weight};
        own.listing = {route.share() << kIndexBits | position, E::where(stays)};
        if (own.inHand && !__any_sync(kWholeWarp, goes)) return scatter.describe(present, {}, {}), false;

        const bool pushed = step.note() & kPushed;
        const bool leaves = goes && route.leads() && !step.lends();
        const bool far = goes && step.isFar(target);
        const u32 leaving = E::where(leaves && !far);
        if (leaving != 0 && !pushed) own.listing.shareAndToken |= Listing::kInOutbox;

        // Add the token to the list of each rank that it visits.
        const u32 sameRank = E::matching(route.rank());
        u8* list = step.listFor(target);
        if (goes && owned) {
            if (far) a.kept.ownSlots[token * S::kTopK + E::k()] = position;
            step.choices(list)[position * S::kTopK + E::k()] = own.choice;
            if (route.leads()) step.listings(list)[position] = {route.share() << kIndexBits | token, sameRank};
        }
        if (present && !own.inHand && !step.isSplit()) setAside(token, own);

        // A pushed row goes to each rank that wants it; a pulled one goes to the outbox once.
        u8* destination = nullptr;
        if (leaves && far) {
            destination = step.farRows(list) + u64(position) * S::kWireBytes;
        } else if (leaves && (pushed || E::countEarlier(leaving) == 0)) {
            destination = step.stagedRows(pushed ? target : step.rank(), step.rank()) +
                          u64(pushed ? position : token) * S::kWireBytes;
        }
        scatter.describe(present, Source<S>::ofToken(a.cargo, token), Destination<S>::onWire(destination));
        return leaves;
    }
};

} // namespace shunt::ll
