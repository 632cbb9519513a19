// Turns the caller's top-k ids into routes. The host half is Route.java, which draws the bits.
#pragma once

#include "ep/tile.cuh"

namespace shunt::ep {

struct Route {
    static constexpr u32 kNone = ~0u;
    static constexpr u32 kShareShift = 12;
    static constexpr u32 kLeadsShift = 17;
    static constexpr u32 kRankShift = 18;
    u32 word;

    SHUNT_INLINE bool exists() const { return word != kNone; }

    // Larger than every real rank when there is no route.
    SHUNT_INLINE u32 rank() const { return word >> kRankShift; }

    SHUNT_INLINE u32 localExpert() const { return word & ((1u << kShareShift) - 1); }

    // How many lower ranks the token also visits.
    SHUNT_INLINE u32 share() const { return word >> kShareShift & 31; }

    // Whether this is the token's first entry for its rank.
    SHUNT_INLINE bool leads() const { return exists() && (word >> kLeadsShift & 1); }
};

struct Placement {
    const u32* table; // each expert's route, or null for contiguous placement
    u32 experts;
    u32 fewest;    // contiguous: experts / ranks
    u32 fullRanks; // contiguous: experts % ranks, the ranks that hold one more

    SHUNT_INLINE bool holds(i64 id) const { return u64(id) < experts; }

    SHUNT_INLINE u32 wordOf(u32 expert) const {
        if (table != nullptr) return table[expert];
        const bool onFullRank = expert < fullRanks * (fewest + 1);
        const u32 each = onFullRank ? fewest + 1 : fewest;
        const u32 index = onFullRank ? expert : expert - fullRanks;
        return index / each << Route::kRankShift | index % each;
    }
};

// The rank and local expert of this worker's entry; none for a bad id, or one that repeats an earlier entry.
// `repeats` gets the row's entries with the same id.
template <typename S>
SHUNT_INLINE Route locate(const Placement& placement, i64 id, u32& repeats) {
    const u32 word = placement.holds(id) ? placement.wordOf(u32(id)) : Route::kNone;
    u32 unused;
    Entry<S>::compare(word, repeats, unused);
    return {Entry<S>::countEarlier(repeats) == 0 ? word : Route::kNone};
}

// The whole route of this worker's entry. The weights of its repeats are added to `weight`, in top-k order.
template <typename S>
SHUNT_INLINE Route resolve(const Placement& placement, i64 id, float& weight) {
    using E = Entry<S>;
    u32 repeats;
    const Route located = locate<S>(placement, id, repeats);
    if (__any_sync(kWholeWarp, located.exists() && !E::isLastOf(repeats))) {
        const float own = weight;
#pragma unroll 1
        for (u32 other = 1; other < S::kTopK; ++other) {
            const float theirs = E::from(other, own);
            if (other > E::k() && (repeats >> other & 1)) weight += theirs;
        }
    }
    u32 sameRank, lowerRank;
    E::compare(located.rank(), sameRank, lowerRank);
    const bool leads = E::countEarlier(sameRank) == 0;
    const u32 share = __popc(E::where(leads) & lowerRank);
    return {located.word | u32(leads) << Route::kLeadsShift | share << Route::kShareShift}; // kNone stays kNone
}

} // namespace shunt::ep
