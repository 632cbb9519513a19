// A worker's top-k entry, and what the entries of one token work out together.
//
// The entries of a row are in neighbouring lanes of a team: a warp, or with top-k above 32 two warps, which then meet
// in shared memory. Whole teams call the methods that involve other entries.
#pragma once

#include "ep/tile.cuh"

namespace shunt::ep {

SHUNT_INLINE u32 bitCount(u32 mask) {
    return __popc(mask);
}

SHUNT_INLINE u32 bitCount(u64 mask) {
    return __popcll(mask);
}

// All ones if there is none.
SHUNT_INLINE u32 lowestBit(u32 mask) {
    return __ffs(mask) - 1;
}

SHUNT_INLINE u32 lowestBit(u64 mask) {
    return __ffsll(mask) - 1;
}

template <typename S>
struct Entry {
    static constexpr bool kSpansWarps = S::kLanesPerRow > kWarpSize;
    static constexpr u32 kTeamLanes = greaterOf(S::kLanesPerRow, kWarpSize);
    static constexpr u32 kTeamRows = kTeamLanes / S::kLanesPerRow;
    static constexpr u32 kTeams = kWorkers / kTeamLanes;

    // A bit for each entry of a row.
    using Mask = Conditional<kSpansWarps, u64, u32>;

    static SHUNT_INLINE u32 row() { return threadIdx.x / S::kLanesPerRow; }
    static SHUNT_INLINE u32 k() { return threadIdx.x % S::kLanesPerRow; }
    static SHUNT_INLINE u32 laneInTeam() { return threadIdx.x % kTeamLanes; }

    // This and its callers shuffle, so they must stay out of the condition of a loop that lanes leave one by one.
    static SHUNT_INLINE u32 team() { return warpIndex() / (kTeamLanes / kWarpSize); }
    // False for the warp that is left over.
    static SHUNT_INLINE bool hasTeam() { return !kSpansWarps || team() < kTeams; }

    static SHUNT_INLINE bool isIn(const Span<S>& tile) { return row() < tile.rows() && k() < S::kTopK; }

    static SHUNT_INLINE bool teamIsIn(const Span<S>& tile) { return team() * kTeamRows < tile.rows(); }

    // For values of 32 bits.
    template <typename T>
    static SHUNT_INLINE T from(u32 other, T value) {
        if constexpr (kSpansWarps) return share(value)[other % S::kLanesPerRow];
        return __shfl_sync(kWholeWarp, value, other, S::kLanesPerRow);
    }

    // The row's entries for which `condition` holds.
    static SHUNT_INLINE Mask where(bool condition) {
        const u32 ofWarp = __ballot_sync(kWholeWarp, condition);
        if constexpr (kSpansWarps) {
            const u32* shared = share(ofWarp);
            return u64(shared[kWarpSize]) << kWarpSize | shared[0];
        } else {
            return ofWarp >> (laneIndex() - k()) & kWholeWarp >> (kWarpSize - S::kLanesPerRow);
        }
    }

    static SHUNT_INLINE bool anyInTeam(bool condition) {
        return kSpansWarps ? where(condition) != 0 : __any_sync(kWholeWarp, condition);
    }

    // For a team that has a single row: whether no earlier lane has the same value.
    static SHUNT_INLINE bool isFirstInTeam(u32 value) {
        return laneInTeam() ==
               (kSpansWarps ? lowestBit(matching(value)) : lowestBit(__match_any_sync(kWholeWarp, value)));
    }

    // The row's entries whose value equals this one's, and is less than it.
    static SHUNT_INLINE void compare(u32 value, Mask& equal, Mask& less) {
        const u32* shared = kSpansWarps ? share(value) : nullptr;
        equal = less = 0;
#pragma unroll 8
        for (u32 other = 0; other < S::kTopK; ++other) {
            const u32 theirs = kSpansWarps ? shared[other] : from(other, value);
            equal |= Mask(theirs == value) << other;
            less |= Mask(theirs < value) << other;
        }
    }

    static SHUNT_INLINE Mask matching(u32 value) {
        Mask equal, unused;
        compare(value, equal, unused);
        return equal;
    }

    static SHUNT_INLINE u32 countEarlier(Mask mask) {
        return bitCount(mask & ((Mask(1) << k()) - 1));
    }
    static SHUNT_INLINE bool isLastOf(Mask mask) {
        return mask >> k() == 1;
    }

private:
    static constexpr u32 kFirstTeamBarrier = 8;

    // The values of the row's entries, until the next call.
    template <typename T>
    static SHUNT_INLINE const T* share(T value) {
        __shared__ T values[kThreads];
        syncTeam();
        values[threadIdx.x] = value;
        syncTeam();
        return values + row() * S::kLanesPerRow;
    }

    static SHUNT_INLINE void syncTeam() {
        if (!hasTeam()) return __syncwarp();
        asm volatile("barrier.sync %0, %1;" : : "r"(kFirstTeamBarrier + team()), "n"(kTeamLanes) : "memory");
    }
};

} // namespace shunt::ep
