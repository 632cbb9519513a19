// One warp sums a stretch of a token from its terms, with the rounding of ep/reduce.cuh. All of a vector's terms are
// in flight together, and marked ones are awaited together.
#pragma once

#include "comm/marked.cuh"
#include "ep/reduce.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct TokenSum {
    static constexpr u32 kStride = kWarpSize * S::kVectorBytes;
    static constexpr u32 kPerRow = ceilDiv(S::kRowBytes, kStride);

    const Step<S>& step;
    const Term* terms; // in shared memory; a whole partial sum has a weight of 1

    // Masks of the terms, which keep reads of shared memory, and most branches, out of the sums.
    u32 present;
    u32 marked;
    u32 endPartials;

    SHUNT_INLINE TokenSum(const Step<S>& ofLane, const Term* described, u32 count) : step(ofLane), terms(described) {
        const u32 flags = laneIndex() < count ? terms[laneIndex()].flags : Term::kAbsent;
        present = __ballot_sync(kWholeWarp, !(flags & Term::kAbsent));
        marked = S::kMarks ? __ballot_sync(kWholeWarp, flags & Term::kMarked) : 0;
        endPartials = __ballot_sync(kWholeWarp, flags & (Term::kWholePartial | Term::kEndsPartial));
    }

    // From one offset in the row to another. False for a lane whose wait has failed.
    SHUNT_INLINE bool run(u8* token, u32 begin, u32 end, bool aligned) const {
        constexpr u32 kBytes = S::kVectorBytes;
        constexpr u32 kGroup = S::kHasRoom ? (S::kTopK <= (S::kExtended ? 4 : 8) ? S::kTopK : 4)
                                           : lesserOf(S::kTopK, (S::kExpertMajor ? 3 : 4) - S::kExtended);
        constexpr u32 kNarrow = S::kMarks ? 4 : S::kUnitBytes;
        if (!aligned && kBytes != S::kUnitBytes) return sum<kNarrow, S::kUnitBytes, 1, S::kMarks>(token, begin, end);
        if (marked != 0) return sum<kBytes, kBytes, kGroup, S::kMarks>(token, begin, end);
        return sum<kBytes, kBytes, kGroup, false>(token, begin, end);
    }

private:
    // The caller's tensors are accessed `kUnit` bytes at a time. An absent term is zeros, which change no sum.
    template <u32 kBytes, u32 kUnit, u32 kGroup, bool kAnyMarked>
    SHUNT_INLINE bool sum(u8* token, u32 begin, u32 end) const {
#pragma unroll 1
        for (u32 offset = begin + laneIndex() * kBytes; offset < end; offset += kWarpSize * kBytes) {
            if constexpr (S::kExtended) prefetchAddends<typename S::Element>(step.a.tensors, token + offset);
            Sum<typename S::Element, kBytes> partial, total;
#pragma unroll 1
            for (u32 first = 0; first < (kGroup == S::kTopK ? 1 : __popc(present)); first += kGroup) {
                Vector<kBytes> data[kGroup];
                if (!fetch<kUnit, kAnyMarked>(first, offset, data)) return false;
#pragma unroll
                for (u32 i = 0; i < kGroup; ++i) {
                    if constexpr (S::kExpertMajor) {
                        partial.add(data[i], terms[first + i].weight);
                        if (endPartials >> first >> i & 1) total.add(partial.take(), 1.0f);
                    } else {
                        total.add(data[i], 1.0f);
                    }
                }
            }
            if constexpr (S::kExtended) {
                total.finish(step.a.tensors, token + offset);
            } else {
                total.take().template storeInUnits<kUnit, Reuse::kNone>(token + offset);
            }
            if constexpr (S::kDiscardsPartials && !kAnyMarked && kBytes == 16)
                discardStaged(offset - laneIndex() * kBytes);
            if constexpr (kAnyMarked) {
#pragma unroll 8
                for (u32 i = 0; i < S::kTopK; ++i) {
                    if (marked >> i & 1) restoreMarker<kBytes>(terms[i].row + offset);
                }
            }
        }
        return true;
    }

    // For the whole warp, once it has read a stretch.
    SHUNT_INLINE void discardStaged(u32 stretch) const {
        constexpr u32 kLines = kStride / kLineBytes;
        __syncwarp();
#pragma unroll
        for (u32 first = 0; first < S::kTopK; first += kWarpSize / kLines) {
            const u32 term = first + laneIndex() / kLines;
            if ((present >> term & 1) && (terms[term].flags & Term::kStaged))
                discardLine(terms[term].row + stretch + laneIndex() % kLines * kLineBytes);
        }
    }

    // It reads the descriptions of a few terms past the last, which shared memory has room for.
    template <u32 kUnit, bool kAnyMarked, u32 kBytes, u32 kGroup>
    SHUNT_INLINE bool fetch(u32 first, u32 offset, Vector<kBytes> (&data)[kGroup]) const {
        const auto addressOf = [&](u32 i) { return terms[first + i].row + offset; };
        if constexpr (kAnyMarked) {
            if (kUnit == kBytes || (marked >> first & 1)) {
                return awaitAllMarked(step.signals, data, present >> first, marked >> first, addressOf,
                                      [&](u32 i) { return terms[first + i].flags >> Term::kRankShift; });
            }
        }
#pragma unroll
        for (u32 i = 0; i < kGroup; ++i)
            data[i] = Vector<kBytes>::template loadInUnits<kUnit, Reuse::kNone>(addressOf(i),
                                                                                (present >> first >> i & 1) * kBytes);
        return true;
    }
};

} // namespace shunt::ll
