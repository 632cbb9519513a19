// Turns the caller's top-k ids into routes. The host half is Route.java, which draws the bits.
#pragma once

#include "ep/entry.cuh"

namespace shunt::ep {

struct Route {
    static constexpr u32 kNone = ~0u;
    static constexpr u32 kPartialShift = 12;
    static constexpr u32 kLeadsShift = 18;
    static constexpr u32 kRankShift = 19;
    u32 word;

    SHUNT_INLINE bool exists() const { return word != kNone; }

    // Larger than every real rank when there is no route.
    SHUNT_INLINE u32 rank() const { return word >> kRankShift; }

    SHUNT_INLINE u32 localExpert() const { return word & ((1u << kPartialShift) - 1); }

    // How many lower ranks the token also visits.
    SHUNT_INLINE u32 partial() const { return word >> kPartialShift & 63; }

    // Whether this is the token's first entry for its rank.
    SHUNT_INLINE bool leads() const { return exists() && (word >> kLeadsShift & 1); }

    // As `Placement` gave it.
    SHUNT_INLINE Route unresolved() const { return {exists() ? word & ~(127u << kPartialShift) : kNone}; }

    SHUNT_INLINE Route withPartial(u32 partial) const {
        return {exists() ? (word & ~(63u << kPartialShift)) | partial << kPartialShift : kNone};
    }
};

// The caller's routing.
struct TopK {
    const void* ids;
    const float* weights; // null if each is 1
    u32 idBytes;

    SHUNT_INLINE float weightAt(u32 index) const { return weights != nullptr ? weights[index] : 1.0f; }

    // This and `locate` have no branch, so that several look-ups can be in flight.
    SHUNT_INLINE i64 idAt(u32 index) const {
        const int* words = static_cast<const int*>(ids) + index * (idBytes / 4);
        const int low = words[0];
        const int high = words[idBytes / 8] >> (idBytes == 8 ? 0 : 31);
        return u64(high) << 32 | u32(low);
    }
};

struct Placement {
    const u32* table; // as [way][expert]: a replica's rank and slot, as a route
    u32 experts;
    u32 wayMask; // a token's way is the low bits of its index; 0 without spare slots

    SHUNT_INLINE bool holds(i64 id) const { return u64(id) < experts; }

    SHUNT_INLINE Route locate(i64 id, u32 token) const {
        return {table[(token & wayMask) * experts + min(u32(id), experts - 1)] | (holds(id) ? 0 : Route::kNone)};
    }
};

// For weights that come after their ids: an entry's, with those of its repeats added in top-k order. `firstOf(k)` is
// the token's first entry with the id of entry `k`.
template <u32 kTopK, typename FirstOf>
SHUNT_INLINE float mergedWeight(const float* ofToken, u32 k, FirstOf firstOf) {
    float weight = ofToken[k];
#pragma unroll 8
    for (u32 later = 1; later < kTopK; ++later) {
        const float theirs = ofToken[later];
        if ((later > k) & (firstOf(later) == k)) weight += theirs;
    }
    return weight;
}

// The whole route of this worker's entry; none if it repeats an earlier one. The weights of its own repeats are added
// to `weight`, in top-k order. `sameRank` becomes a mask of the token's entries that go to the same rank, and `first`
// its first entry with the same id.
template <typename S>
SHUNT_INLINE Route resolve(Route chosen, float& weight, typename Entry<S>::Mask& sameRank, u32& first) {
    using E = Entry<S>;
    typename E::Mask lowerRank;
    E::compare(chosen.rank(), sameRank, lowerRank);
    const auto repeats = E::matching(chosen.word);
    first = lowestBit(repeats);
    const Route located = {E::countEarlier(repeats) == 0 ? chosen.word : Route::kNone};
    if (SHUNT_RARELY(E::anyInTeam(chosen.exists() && !located.exists()))) {
        const float own = weight;
#pragma unroll 1
        for (u32 other = 1; other < S::kTopK; ++other) {
            const float theirs = E::from(other, own);
            if (other > E::k() && (repeats >> other & 1)) weight += theirs;
        }
        sameRank &= E::where(located.exists());
    }
    const bool leads = E::countEarlier(sameRank) == 0;
    const u32 partial = bitCount(E::where(leads) & lowerRank);
    return {located.word | u32(leads) << Route::kLeadsShift | partial << Route::kPartialShift}; // kNone stays kNone
}

} // namespace shunt::ep
