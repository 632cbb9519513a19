// Sums the terms of each row of a tile, with combine's rounding: a share in FP32, rounded to the token type; then
// the shares in FP32, rounded again.
#pragma once

#include "core/vector.cuh"
#include "ep/tile.cuh"

namespace shunt::ep {

struct alignas(16) Term {
    enum : u32 {
        kEndsShare = 1,
        kEndsRow = 2,
        kWholeShare = 4, // already weighed and rounded
        kAbsent = 8,     // stands in for the terms of a row that has none
    };

    const u8* row;
    float weight;
    u32 flags;
};

// The FP32 sum of vectors of tokens.
template <typename Element, u32 kBytes>
struct Sum {
    using Data = Vector<kBytes>;
    static constexpr u32 kPerWord = 4 / Element::kBytes;
    float values[Data::kWords * kPerWord] = {};

    SHUNT_INLINE void add(const Data& data, float weight) {
#pragma unroll
        for (u32 word = 0; word < Data::kWords; ++word) {
            float unpacked[kPerWord];
            Element::unpack(data.words[word], unpacked);
#pragma unroll
            for (u32 i = 0; i < kPerWord; ++i) {
                values[word * kPerWord + i] = fmaf(weight, unpacked[i], values[word * kPerWord + i]);
            }
        }
    }

    // Rounds the sum and starts a new one.
    SHUNT_INLINE Data take() {
        Data data;
#pragma unroll
        for (u32 word = 0; word < Data::kWords; ++word) data.words[word] = Element::pack(values + word * kPerWord);
        *this = {};
        return data;
    }
};

// What a tile's rows are: one rank's shares, on their way to an inbox, or whole tokens.
enum class Rows { kShares, kTokens };

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct Reduce {
    Term terms[S::kTileRows * S::kTopK];
    u8* to[S::kTileRows];

    // Every entry of a row calls this. `counted` marks the entries that have a term; `order` is this term's place.
    SHUNT_INLINE void describe(bool present, u32 counted, u32 order, Term term, u8* destination) {
        using E = Entry<S>;
        if (!present) return;
        Term* ofRow = terms + E::row() * S::kTopK;
        if (order + 1 == __popc(counted)) term.flags |= Term::kEndsRow;
        if (counted >> E::k() & 1) ofRow[order] = term;
        if (E::k() != 0) return;
        if (counted == 0) ofRow[0] = {nullptr, 0.0f, Term::kAbsent | Term::kEndsRow};
        to[E::row()] = destination;
    }

    // The same, for a row that is a sum of shares, in the order of their `owner`s; that is all ones for no share. A
    // share is made of the terms of all its entries if `weighed`, and otherwise is the row of its first.
    SHUNT_INLINE void describeSum(bool present, u32 owner, bool weighed, Term term, u8* destination) {
        using E = Entry<S>;
        u32 sameOwner, lowerOwner;
        E::compare(owner, sameOwner, lowerOwner);
        const u32 counted = E::where(owner != ~0u && (weighed || E::countEarlier(sameOwner) == 0));
        term.flags = !weighed ? Term::kWholeShare : E::isLastOf(sameOwner) ? Term::kEndsShare : 0;
        describe(present, counted, __popc(counted & lowerOwner) + E::countEarlier(counted & sameOwner), term,
                 destination);
    }

    template <Rows kRows>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned) const {
        const u32 end = tile.endByte();
        if (aligned || S::kVectorBytes == S::Element::kBytes) {
            sum<kRows, S::kVectorBytes, kMostInFlight>(tile.headBytes, end);
        } else {
            sum<kRows, S::Element::kBytes, 1>(tile.headBytes, end);
        }
    }

private:
    // As many as there are registers for.
    static constexpr u32 kMostInFlight = S::kAnyFar || __CUDA_ARCH__ < 900 ? 5 : 6;

    // Walks the terms of one worker's vectors as a single sequence, so that the number of loads in flight does not
    // depend on how many terms a row has. It has no branch, since one between two loads makes the second wait.
    template <u32 kStride>
    struct Cursor {
        u32 at; // a byte of the rows, taken as if they were laid end to end
        u32 term;

        SHUNT_INLINE explicit Cursor(u32 byte) : at(byte), term(min(row(), S::kTileRows - 1) * S::kTopK) {}

        SHUNT_INLINE u32 row() const { return at / S::kRowBytes; }

        SHUNT_INLINE u32 offset() const { return at % S::kRowBytes; }

        SHUNT_INLINE void pass(u32 flags) {
            const Cursor nextVector(at + kStride);
            at = flags & Term::kEndsRow ? nextVector.at : at;
            term = flags & Term::kEndsRow ? nextVector.term : term + 1;
        }
    };

    template <Rows kRows, u32 kBytes, u32 kInFlight>
    SHUNT_INLINE void sum(u32 begin, u32 end) const {
        constexpr Reuse kWritten = kRows == Rows::kShares ? Reuse::kSoon : Reuse::kNone;
        Sum<typename S::Element, kBytes> share, total;
        Cursor<kWorkers * kBytes> adding(begin + threadIdx.x * kBytes);
        auto loading = adding;
        const auto loadNext = [&] {
            const Term& term = terms[loading.term];
            const u32 flags = loading.at < end ? term.flags : Term::kAbsent | Term::kEndsRow;
            const u8* address = term.row + loading.offset();
            loading.pass(flags);
            return Vector<kBytes>::template loadIf<Reuse::kNone>(!(flags & Term::kAbsent), address);
        };

        // A vector is replaced as soon as it has been added, so that loads are in flight during the arithmetic too.
        Vector<kBytes> data[kInFlight];
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) data[i] = loadNext();
        while (adding.at < end) {
#pragma unroll
            for (u32 i = 0; i < kInFlight && adding.at < end; ++i) {
                const Term& term = terms[adding.term];
                const u32 flags = term.flags;
                if (kRows == Rows::kShares || !(flags & (Term::kWholeShare | Term::kAbsent))) {
                    share.add(data[i], term.weight);
                    if (kRows == Rows::kTokens && (flags & Term::kEndsShare)) total.add(share.take(), 1.0f);
                } else if (flags & Term::kWholeShare) {
                    total.add(data[i], 1.0f);
                }
                if (flags & Term::kEndsRow) {
                    (kRows == Rows::kShares ? share : total)
                        .take()
                        .template store<kWritten>(to[adding.row()] + adding.offset());
                }
                adding.pass(flags);
                data[i] = loadNext();
            }
        }
    }
};

} // namespace shunt::ep
