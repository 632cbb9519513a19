// What each row of a tile is the sum of, and a way to walk through that.
#pragma once

#include "ep/entry.cuh"

namespace shunt::ep {

struct alignas(16) Term {
    enum : u32 {
        kEndsPartial = 1,
        kEndsRow = 2,
        kWholePartial = 4, // already weighed and rounded, and compressed if partial sums are
        kAbsent = 8,       // stands in for the terms of a row that has none
        kMarked = 16,      // announces itself; see comm/marked.cuh
        kStaged = 32,      // in this rank's staging, where nothing else reads it
        kPrefetched = 64,  // a row of this rank's experts, to be fetched to L2 ahead of its sum
        kRankShift = 16,   // of the rank that a marked term comes from
    };

    const u8* row;
    float weight;
    u32 flags;
};

// What a tile's rows are: one rank's partial sums or one node's sums, both bound for the wire, or whole tokens.
enum class Rows { kPartials, kNodeSums, kTokens };

// Lives in shared memory.
template <typename S>
struct Terms {
    Term terms[S::kTileRows * S::kTopK + 8]; // loads that run ahead read a few past the last
    u8* to[S::kTileRows];

    // Every entry of a row calls this. `counted` marks the entries that have a term; `order` is this term's place.
    SHUNT_INLINE void describe(bool present, typename Entry<S>::Mask counted, u32 order, Term term, u8* destination,
                               u32 row = Entry<S>::row()) {
        using E = Entry<S>;
        if (!present) return;
        Term* ofRow = terms + row * S::kTopK;
        if (order + 1 == bitCount(counted)) term.flags |= Term::kEndsRow;
        if (counted >> E::k() & 1) ofRow[order] = term;
        if (E::k() != 0) return;
        if (counted == 0) ofRow[0] = {nullptr, 0.0f, Term::kAbsent | Term::kEndsRow};
        to[row] = destination;
    }

    // The same, for a row that is a sum of partial sums, in the order of their `owner`s; that is all ones for no
    // partial sum. A partial sum that was `sent` is the row of its first entry. Any other is still to be made from the
    // experts' output. Returns the number of terms.
    SHUNT_INLINE u32 describeSum(bool present, u32 owner, bool sent, Term term, u8* destination,
                                 u32 row = Entry<S>::row()) {
        using E = Entry<S>;
        typename E::Mask sameOwner, lowerOwner;
        E::compare(owner, sameOwner, lowerOwner);
        const bool weighed = S::kExpertMajor && !sent;
        const auto counted = E::where(owner != ~0u && (weighed || E::countEarlier(sameOwner) == 0));
        if (weighed) {
            term.flags |= E::isLastOf(sameOwner) ? Term::kEndsPartial : 0;
        } else {
            term.flags |= S::kCompresses && !sent ? Term::kEndsPartial : Term::kWholePartial;
        }
        describe(present, counted, bitCount(counted & lowerOwner) + E::countEarlier(counted & sameOwner), term,
                 destination, row);
        return bitCount(counted);
    }

    // For a warp: gives `action` each term of a row, a lane each.
    template <typename Action>
    SHUNT_INLINE void forEachTerm(u32 row, Action action) const {
#pragma unroll 1
        for (u32 k = laneIndex(), ends = 0; ends == 0; k += kWarpSize) {
            const Term term = terms[row * S::kTopK + min(k, S::kTopK - 1)];
            ends = __ballot_sync(kWholeWarp, term.flags & Term::kEndsRow);
            if (laneIndex() <= lowestBit(ends)) action(term);
            __syncwarp();
        }
    }

    // For a warp. Compressed partial sums are always in this GPU's memory, or the host's.
    SHUNT_INLINE void prefetch(u32 row) const {
        forEachTerm(row, [](const Term& term) {
            if (term.flags & Term::kPrefetched) prefetchToL2(term.row, S::kRowBytes);
            if (S::kCompresses && (term.flags & Term::kWholePartial)) prefetchToL2(term.row, S::kWireBytes);
        });
    }
};

// Walks the terms of one warp's stretches of rows as a single sequence, so that the number of loads in flight does not
// depend on how many terms a row has. Rows are taken as padded to whole stretches, which warps take in turn.
template <typename S, u32 kBytes>
struct TermCursor {
    static constexpr u32 kStretchBytes = kWarpSize * kBytes;
    static constexpr u32 kPerRow = ceilDiv(S::kRowBytes, kStretchBytes);

    u32 stretch;
    u32 vector; // this lane's, in its row
    const Term* term;

    SHUNT_INLINE TermCursor(const Terms<S>& described, u32 at)
        : stretch(at), vector(at % kPerRow * kWarpSize + laneIndex()), term(described.terms + row() * S::kTopK) {}

    // To this warp's next stretch, or else to `end`.
    SHUNT_INLINE void advance(const Terms<S>& described, u32 end) {
        stretch = min(stretch + kWorkerWarps, end);
        vector += kWorkerWarps % kPerRow * kWarpSize;
        vector = min(vector, vector - kPerRow * kWarpSize); // which wraps, unless it is past the row's end
        term = described.terms + row() * S::kTopK;
    }

    // Where stretches are few, one multiplication divides exactly.
    SHUNT_INLINE u32 row() const {
        constexpr bool kFew = kPerRow > 1 && u64(S::kTileRows + kWorkerWarps) * kPerRow * kPerRow < ~0u;
        return kFew ? __umulhi(stretch, ~0u / kPerRow + 1) : stretch / kPerRow;
    }

    SHUNT_INLINE bool startsRow() const { return stretch == row() * kPerRow; }

    SHUNT_INLINE bool isInRow() const { return S::kRowBytes % kStretchBytes == 0 || vector < S::kRowBytes / kBytes; }

    // Left to the compiler, this takes three instructions.
    template <typename Byte>
    SHUNT_INLINE Byte* in(Byte* row) const {
        asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(row) : "r"(vector), "n"(kBytes));
        return row;
    }
};

} // namespace shunt::ep
