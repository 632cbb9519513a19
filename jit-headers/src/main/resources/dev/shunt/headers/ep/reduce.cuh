// Sums the terms of each row of a tile, with combine's rounding: a partial sum in FP32, rounded to the token type; then
// the partial sums in FP32, rounded again.
#pragma once

#include "ep/epilogue.cuh"
#include "ep/terms.cuh"

namespace shunt::ep {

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

    // The same, for a part of a token in an `Extended` combine.
    SHUNT_INLINE void finish(const RowArguments& tensors, const u8* address) {
        runEpilogue<Element, kBytes / Element::kBytes>(tensors, values, address);
    }
};

// Lives in shared memory: workers describe the rows, synchronize, and then all call `run`.
template <typename S>
struct Reduce : Terms<S> {
    SHUNT_INLINE void run(Rows rows, const Span<S>& tile, bool aligned, const RowArguments& tensors) const {
        if (rows == Rows::kPartials) return run<Rows::kPartials, false>(tile, aligned, tensors);
        if (S::kExtended && (!S::kMultiNode || rows == Rows::kTokens))
            return run<Rows::kTokens, S::kExtended>(tile, aligned, tensors);
        run<Rows::kTokens, false>(tile, aligned, tensors);
    }

private:
    // Of the rows whose terms ask to be prefetched.
    static constexpr u32 kRowsAhead = 3;

    // As many as there are registers for.
    static constexpr u32 kMostInFlight = S::kMultiNode || __CUDA_ARCH__ < 900 ? 5 : 6;

    template <Rows kRows, bool kHasEpilogue>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned, const RowArguments& tensors) const {
        if (!aligned && S::kVectorBytes != S::kUnitBytes) {
            sum<kRows, kHasEpilogue, S::kUnitBytes, 1>(tile, tensors);
        } else {
            sum<kRows, kHasEpilogue, S::kVectorBytes, kMostInFlight - (kHasEpilogue ? 2 : 0)>(tile, tensors);
        }
    }

    template <Rows kRows, bool kHasEpilogue, u32 kBytes, u32 kInFlight>
    SHUNT_INLINE void sum(const Span<S>& tile, const RowArguments& tensors) const {
        constexpr Reuse kWritten = kRows != Rows::kPartials ? Reuse::kNone
                                   : S::kDiscardsPartials   ? Reuse::kOnce
                                                            : Reuse::kSoon;
        using Cursor = TermCursor<S, kBytes>;
        const Terms<S>& described = withAddressKept(*this);
        const u32 first = uniform(tile.headBytes / Cursor::kStretchBytes + warpIndex());
        const u32 end = uniform(
            ceilDiv(tile.template endElement<Cursor::kPerRow * Cursor::kStretchBytes, 8>(), Cursor::kStretchBytes));
        if (const u32 row = 1 + warpIndex(); S::kMayPrefetch && row < min(kRowsAhead, uniform(tile.rows())))
            described.prefetch(row);
        if (first >= end) return;
        Cursor adding(described, first), loading = adding;

        // A vector that is not loaded is not added, so it need not be cleared. But that keeps its registers taken.
        constexpr bool kKeepsWords = S::kMayPrefetch && !S::kExtended && kMostInFlight == 6;
        const auto loadNext = [&](Vector<kBytes>& data) {
            const Term term = *loading.term++;
            const bool wanted = loading.stretch < end && !(term.flags & Term::kAbsent) && loading.isInRow();
            if (!kKeepsWords) data = {};
            data.template reloadIf<Reuse::kNone>(wanted, loading.in(term.row));
            if (term.flags & Term::kEndsRow) loading.advance(described, end);
        };

        // Vectors are replaced while the others are added. ptxas gives all these loads one scoreboard, so each time
        // round the warp waits for the last. For tokens, replacing them singly is a tenth slower than in pairs.
        constexpr u32 kGroup = kRows == Rows::kTokens && kInFlight % 2 == 0 ? 2 : 1;
        Sum<typename S::Element, kBytes> partial, total;
        Vector<kBytes> data[kInFlight] = {};
#pragma unroll
        for (auto& vector : data) loadNext(vector);
        while (true) {
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const Term& term = *adding.term++;
                const u32 flags = term.flags;
                if ((flags & ~Term::kPrefetched) == 0) {
                    partial.add(data[i], term.weight);
                } else {
                    if (!(flags & (Term::kWholePartial | Term::kAbsent))) partial.add(data[i], term.weight);
                    if (kRows == Rows::kTokens && (flags & Term::kEndsPartial)) total.add(partial.take(), 1.0f);
                    if (kRows == Rows::kTokens && (flags & Term::kWholePartial)) {
                        total.add(data[i], 1.0f);
                        if constexpr (S::kDiscardsPartials && kBytes == 16) discardIfStaged(flags, adding.in(term.row));
                    }
                    if (flags & Term::kEndsRow) {
                        u8* address = adding.in(described.to[adding.row()]);
                        auto& ofRow = kRows == Rows::kPartials ? partial : total;
                        if (adding.isInRow()) {
                            kHasEpilogue ? ofRow.finish(tensors, address)
                                         : ofRow.take().template store<kWritten>(address);
                        }
                        ofRow = {};
                        if (S::kMayPrefetch && adding.startsRow() &&
                            adding.stretch + kRowsAhead * Cursor::kPerRow < end)
                            described.prefetch(adding.row() + kRowsAhead);
                        adding.advance(described, end);
                        if (adding.stretch == end) return;
                    }
                }
#pragma unroll
                for (u32 j = 0; i % kGroup == kGroup - 1 && j < kGroup; ++j) loadNext(data[i + 1 - kGroup + j]);
            }
        }
    }

    // For the whole warp, once it has read a stretch.
    static SHUNT_INLINE void discardIfStaged(u32 flags, const u8* address) {
        __syncwarp();
        if ((flags & Term::kStaged) && laneIndex() % (kLineBytes / 16) == 0) discardLine(address);
    }
};

} // namespace shunt::ep
