// Gives each arriving token its places in the output, in the contract's order, with no word between blocks.
//
// The tokens of all sources form one sequence, of which a block has a span. It counts what comes before the span,
// and orders each tile by bitmaps. Atomics only count and set bits, so they never decide an order.
#pragma once

#include "ll/publish.cuh"

namespace shunt::ll {

// The routes of `source` as this rank holds them. Its own are there only if an earlier kernel kept them.
SHUNT_INLINE const u32* routesFrom(const Step& step, u32 source) {
    if (source == step.rank()) return step.a.kept.routes;
    return step.staged<u32>(step.rank(), 0) + source * step.a.staging.sourceEntries;
}

// A bucket is an ordered list of tokens: the two lists of arrivals, and one for each local expert or source rank.
template <typename S>
struct Slots {
    static constexpr u32 kFromPeers = 0;
    static constexpr u32 kOwn = 1;
    static constexpr u32 kFirstGroup = 2;
    static constexpr u32 kMaxBuckets = kFirstGroup + (S::kExpertMajor ? kMaxLocalExperts : kMaxRanks);

    u64 inTile[kMaxBuckets];
    u32 beforeTile[kMaxBuckets];
    u32 firstToken[kMaxRanks + 1]; // where each source starts in the sequence

    static SHUNT_INLINE u32 groups(const Step& step) { return S::kExpertMajor ? step.a.localExperts : step.ranks(); }

    static SHUNT_INLINE u32 groupOf(Route route, u32 source) { return S::kExpertMajor ? route.localExpert() : source; }

    static SHUNT_INLINE u32 listOf(const Step& step, u32 source) { return source == step.rank() ? kOwn : kFromPeers; }

    // Whether an entry that is routed here gets a row of the output.
    static SHUNT_INLINE bool takesRow(Route route) { return S::kExpertMajor || route.leads(); }

    SHUNT_INLINE void clear(const Step& step) {
        for (u32 bucket = threadIdx.x; bucket < kFirstGroup + groups(step); bucket += kWorkers) {
            inTile[bucket] = 0;
            beforeTile[bucket] = 0;
        }
    }

    // Turns each source's token count, left in firstToken[source + 1], into the prefix sum.
    SHUNT_INLINE void sumTokenCounts(u32 ranks) {
        if (warpIndex() != 0) return;
        if (laneIndex() == 0) firstToken[0] = 0;
        u32 carried = 0;
        for (u32 base = 0; base < ranks; base += kWarpSize) {
            const u32 source = base + laneIndex();
            u32 sum = source < ranks ? firstToken[source + 1] : 0;
            for (u32 distance = 1; distance < min(ranks, kWarpSize); distance *= 2) {
                const u32 lower = __shfl_up_sync(kWholeWarp, sum, distance);
                if (laneIndex() >= distance) sum += lower;
            }
            if (source < ranks) firstToken[source + 1] = carried + sum;
            carried += __shfl_sync(kWholeWarp, sum, kWarpSize - 1);
        }
    }

    SHUNT_INLINE u32 tokensOf(u32 source) const { return firstToken[source + 1] - firstToken[source]; }

    SHUNT_INLINE u32 sourceOf(u32 position, u32 ranks) const {
        u32 low = 0;
        for (u32 high = ranks; high - low > 1;) {
            const u32 middle = (low + high) / 2;
            (firstToken[middle] <= position ? low : high) = middle;
        }
        return low;
    }

    SHUNT_INLINE void countBefore(const Step& step, u32 position) {
        const auto tokensBefore = [&](u32 source) {
            return min(position - min(position, firstToken[source]), tokensOf(source));
        };
        // A team of warps takes each source, so that few sources and many both keep the block busy.
        const u32 teams = min(step.ranks(), kWorkerWarps);
        const u32 teamThreads = kWorkerWarps / teams * kWarpSize;
        const u32 team = threadIdx.x / teamThreads;
        for (u32 source = team; team < teams && source < step.ranks(); source += teams) {
            if (source == step.rank() && step.a.ids != nullptr) continue;
            countRoutes(step, source, tokensBefore(source) * S::kTopK, threadIdx.x % teamThreads, teamThreads);
        }
        if (step.a.ids != nullptr) countOwnIds(step, tokensBefore(step.rank()));
    }

    SHUNT_INLINE void mark(const Step& step, Route route, u32 source) {
        const u32 row = Entry<S>::row();
        forEachBucket(step, route, source, [&](u32 bucket) {
            atomicOr(reinterpret_cast<u32*>(&inTile[bucket]) + row / 32, 1u << row % 32);
        });
    }

    // How many tokens of the bucket come before this worker's.
    SHUNT_INLINE u32 indexIn(u32 bucket) const { return beforeTile[bucket] + countEarlier(inTile[bucket]); }

    SHUNT_INLINE u64 arrivedInTile() const { return inTile[kFromPeers] | inTile[kOwn]; }

    static SHUNT_INLINE u32 countEarlier(u64 rows) { return __popcll(rows & ((1ull << Entry<S>::row()) - 1)); }

    SHUNT_INLINE u32 countThroughTile(u32 bucket) const { return beforeTile[bucket] + __popcll(inTile[bucket]); }

    SHUNT_INLINE void nextTile(const Step& step) {
        for (u32 bucket = threadIdx.x; bucket < kFirstGroup + groups(step); bucket += kWorkers) {
            beforeTile[bucket] = countThroughTile(bucket);
            inTile[bucket] = 0;
        }
    }

private:
    template <typename Action>
    static SHUNT_INLINE void forEachBucket(const Step& step, Route route, u32 source, Action action) {
        if (route.rank() != step.rank()) return;
        if (takesRow(route)) action(kFirstGroup + groupOf(route, source));
        if (route.leads()) action(listOf(step, source));
    }

    SHUNT_INLINE void count(const Step& step, Route route, u32 source) {
        forEachBucket(step, route, source, [&](u32 bucket) { atomicAdd(&beforeTile[bucket], 1); });
    }

    SHUNT_INLINE void countRoutes(const Step& step, u32 source, u32 entries, u32 member, u32 teamThreads) {
        constexpr u32 kInFlight = 8;
        const u8* routes = reinterpret_cast<const u8*>(routesFrom(step, source));
        for (u32 first = member * 4; first < entries; first += kInFlight * teamThreads * 4) {
            Vector<16> loaded[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * teamThreads * 4;
                loaded[i] = {};
                if (at < entries) loaded[i] = Vector<16>::load(routes + at * sizeof(u32));
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight * 4; ++i) {
                if (first + i / 4 * teamThreads * 4 + i % 4 < entries) {
                    count(step, {loaded[i / 4].words[i % 4]}, source);
                }
            }
        }
    }

    // Other blocks are still resolving this rank's routes. Doing it again is faster than waiting for them.
    SHUNT_INLINE void countOwnIds(const Step& step, u32 tokens) {
        using E = Entry<S>;
        constexpr u32 kInFlight = 4;
        constexpr u32 kRows = kWorkers / S::kLanesPerRow;
        for (u32 first = 0; first < tokens; first += kInFlight * kRows) {
            i64 ids[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 token = first + i * kRows + E::row();
                ids[i] = loadId<S>(step.a, token < tokens && E::k() < S::kTopK, token);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                if (!__any_sync(kWholeWarp, ids[i] != -1)) continue;
                u32 repeats;
                Route route = locate<S>(step.a.placement, ids[i], repeats);
                route.word |= u32(E::countEarlier(E::where(route.rank() == step.rank())) == 0) << Route::kLeadsShift;
                count(step, route, step.rank());
            }
        }
    }
};

} // namespace shunt::ll
