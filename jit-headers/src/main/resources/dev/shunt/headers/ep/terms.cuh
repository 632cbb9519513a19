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
    Term terms[S::kTileRows * S::kTopK];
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
};

// Walks the terms of one worker's parts of rows as a single sequence, so that the number of loads in flight does not
// depend on how many terms a row has. It has no branch, since one between two loads makes the second wait.
template <typename S, u32 kPitch, u32 kStride>
struct TermCursor {
    u32 at; // a place in the rows, taken as if they were laid end to end
    u32 term;

    SHUNT_INLINE explicit TermCursor(u32 place) : at(place), term(min(row(), S::kTileRows - 1) * S::kTopK) {}

    SHUNT_INLINE u32 row() const { return at / kPitch; }

    SHUNT_INLINE u32 offset() const { return at % kPitch; }

    SHUNT_INLINE void pass(u32 flags) {
        const TermCursor nextPart(at + kStride);
        at = flags & Term::kEndsRow ? nextPart.at : at;
        term = flags & Term::kEndsRow ? nextPart.term : term + 1;
    }
};

} // namespace shunt::ep
