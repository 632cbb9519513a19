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
        *this = {};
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
    // As many as there are registers for.
    static constexpr u32 kMostInFlight = S::kMultiNode || __CUDA_ARCH__ < 900 ? 5 : 6;

    template <Rows kRows, bool kHasEpilogue>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned, const RowArguments& tensors) const {
        const u32 end = tile.endByte();
        if (!aligned && S::kVectorBytes != S::kUnitBytes) {
            sum<kRows, kHasEpilogue, S::kUnitBytes, 1>(tile.headBytes, end, tensors);
        } else {
            sum<kRows, kHasEpilogue, S::kVectorBytes, kMostInFlight - kHasEpilogue>(tile.headBytes, end, tensors);
        }
    }

    template <Rows kRows, bool kHasEpilogue, u32 kBytes, u32 kInFlight>
    SHUNT_INLINE void sum(u32 begin, u32 end, const RowArguments& tensors) const {
        constexpr Reuse kWritten = kRows == Rows::kPartials ? S::kPartialsReuse : Reuse::kNone;
        Sum<typename S::Element, kBytes> partial, total;
        TermCursor<S, S::kRowBytes, kWorkers * kBytes> adding(begin + threadIdx.x * kBytes);
        auto loading = adding;
        const auto loadNext = [&] {
            const Term& term = this->terms[loading.term];
            const u32 flags = loading.at < end ? term.flags : Term::kAbsent | Term::kEndsRow;
            const u8* address = term.row + loading.offset();
            loading.pass(flags);
            return Vector<kBytes>::template loadIf<Reuse::kNone>(!(flags & Term::kAbsent), address);
        };

        // Vectors are replaced while the others are added, so that loads are always in flight. Replacing each at once
        // is faster for partial sums, which have few terms; for tokens it is a tenth slower than pairs.
        constexpr u32 kGroup = kRows == Rows::kTokens && kInFlight % 2 == 0 ? 2 : 1;
        Vector<kBytes> data[kInFlight];
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) data[i] = loadNext();
        if (adding.at >= end) return;
        while (true) {
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const Term& term = this->terms[adding.term];
                const u32 flags = term.flags;
                if (kRows == Rows::kPartials || !(flags & (Term::kWholePartial | Term::kAbsent)))
                    partial.add(data[i], term.weight);
                ++adding.term;
                if (flags != 0) {
                    if (kRows == Rows::kTokens && (flags & Term::kEndsPartial)) total.add(partial.take(), 1.0f);
                    if (kRows == Rows::kTokens && (flags & Term::kWholePartial)) total.add(data[i], 1.0f);
                    if (flags & Term::kEndsRow) {
                        u8* address = this->to[adding.row()] + adding.offset();
                        auto& ofRow = kRows == Rows::kPartials ? partial : total;
                        kHasEpilogue ? ofRow.finish(tensors, address) : ofRow.take().template store<kWritten>(address);
                        adding.pass(flags);
                        if (adding.at >= end) return;
                    }
                }
#pragma unroll
                for (u32 j = 0; i % kGroup == kGroup - 1 && j < kGroup; ++j) data[i + 1 - kGroup + j] = loadNext();
            }
        }
    }
};

} // namespace shunt::ep
