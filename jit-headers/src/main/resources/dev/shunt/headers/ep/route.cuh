// Turns the caller's top-k ids into routes. The host half is Route.java, which draws the bits.
#pragma once

#include "ep/tile.cuh"

namespace shunt::ep {

struct Route {
    static constexpr u32 kNone = ~0u;
    static constexpr u32 kPartialShift = 12;
    static constexpr u32 kLeadsShift = 17;
    static constexpr u32 kRankShift = 18;
    u32 word;

    SHUNT_INLINE bool exists() const { return word != kNone; }

    // Larger than every real rank when there is no route.
    SHUNT_INLINE u32 rank() const { return word >> kRankShift; }

    SHUNT_INLINE u32 localExpert() const { return word & ((1u << kPartialShift) - 1); }

    // How many lower ranks the token also visits.
    SHUNT_INLINE u32 partial() const { return word >> kPartialShift & 31; }

    // Whether this is the token's first entry for its rank.
    SHUNT_INLINE bool leads() const { return exists() && (word >> kLeadsShift & 1); }

    // As `Placement` gave it.
    SHUNT_INLINE Route unresolved() const { return {exists() ? word & ~(63u << kPartialShift) : kNone}; }

    SHUNT_INLINE Route withPartial(u32 partial) const {
        return {exists() ? (word & ~(31u << kPartialShift)) | partial << kPartialShift : kNone};
    }
};

// The caller's routing.
struct TopK {
    const void* ids;
    const float* weights;
    u32 idBytes;

    // This and `locate` have no branch, so that several look-ups can be in flight.
    SHUNT_INLINE i64 idAt(u32 index) const {
        const int* words = static_cast<const int*>(ids) + index * (idBytes / 4);
        const int low = words[0];
        const int high = words[idBytes / 8] >> (idBytes == 8 ? 0 : 31);
        return u64(high) << 32 | u32(low);
    }
};

struct Placement {
    const u32* table; // each expert's rank and local index, as a route
    u32 experts;

    SHUNT_INLINE bool holds(i64 id) const { return u64(id) < experts; }

    SHUNT_INLINE Route locate(i64 id) const {
        return {table[min(u32(id), experts - 1)] | (holds(id) ? 0 : Route::kNone)};
    }
};

// The whole route of this worker's entry; none if it repeats an earlier one. The weights of its own repeats are added
// to `weight`, in top-k order. `sameRank` becomes a mask of the token's entries that go to the same rank.
template <typename S>
SHUNT_INLINE Route resolve(Route chosen, float& weight, u32& sameRank) {
    using E = Entry<S>;
    u32 lowerRank;
    E::compare(chosen.rank(), sameRank, lowerRank);
    const u32 repeats = E::matching(chosen.word);
    const Route located = {E::countEarlier(repeats) == 0 ? chosen.word : Route::kNone};
    if (SHUNT_RARELY(__any_sync(kWholeWarp, chosen.exists() && !located.exists()))) {
        const float own = weight;
#pragma unroll 1
        for (u32 other = 1; other < S::kTopK; ++other) {
            const float theirs = E::from(other, own);
            if (other > E::k() && (repeats >> other & 1)) weight += theirs;
        }
        sameRank &= E::where(located.exists());
    }
    const bool leads = E::countEarlier(sameRank) == 0;
    const u32 partial = __popc(E::where(leads) & lowerRank);
    return {located.word | u32(leads) << Route::kLeadsShift | partial << Route::kPartialShift}; // kNone stays kNone
}

} // namespace shunt::ep
