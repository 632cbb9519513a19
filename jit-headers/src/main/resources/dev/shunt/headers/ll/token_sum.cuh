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
    const Term* terms; // in shared memory
    u32 count;
    u8* token;

    // From one offset in the row to another. False for a lane whose wait has failed.
    SHUNT_INLINE bool run(u32 begin, u32 end, bool aligned, bool marked) const {
        constexpr u32 kBytes = S::kVectorBytes;
        constexpr u32 kGroup = S::kTopK <= 8 ? S::kTopK : 4;
        if (SHUNT_RARELY(!aligned && kBytes != S::kUnitBytes))
            return sum < S::kMarks ? 4 : S::kUnitBytes, S::kUnitBytes, 1, S::kMarks > (begin, end);
        if (S::kMarks && marked) return sum<kBytes, kBytes, kGroup, S::kMarks>(begin, end);
        return sum<kBytes, kBytes, kGroup, false>(begin, end);
    }

private:
    // The caller's tensors are accessed `kUnit` bytes at a time.
    template <u32 kBytes, u32 kUnit, u32 kGroup, bool kAnyMarked>
    SHUNT_INLINE bool sum(u32 begin, u32 end) const {
#pragma unroll 1
        for (u32 offset = begin + laneIndex() * kBytes; offset < end; offset += kWarpSize * kBytes) {
            Sum<typename S::Element, kBytes> partial, total;
#pragma unroll 1
            for (u32 first = 0; first < (kGroup == S::kTopK ? 1 : count); first += kGroup) {
                const Term* group = terms + first;
                const u32 length = min(count - first, kGroup);
                Vector<kBytes> data[kGroup];
                if (!fetch<kUnit, kAnyMarked>(group, length, offset, data)) return false;
#pragma unroll
                for (u32 i = 0; i < kGroup && i < length; ++i) {
                    const Term term = group[i];
                    if constexpr (kAnyMarked) {
                        if (term.flags & Term::kMarked) restoreMarker<kBytes>(term.row + offset);
                    }
                    if (S::kExpertMajor && !(term.flags & Term::kWholeShare)) {
                        partial.add(data[i], term.weight);
                        if (!(term.flags & Term::kEndsShare)) continue;
                        data[i] = partial.take();
                    }
                    total.add(data[i], 1.0f);
                }
            }
            total.take().template storeInUnits<kUnit, Reuse::kNone>(token + offset);
        }
        return true;
    }

    // It reads the descriptions of terms past the last too, which shared memory has room for.
    template <u32 kUnit, bool kAnyMarked, u32 kBytes, u32 kGroup>
    SHUNT_INLINE bool fetch(const Term* group, u32 length, u32 offset, Vector<kBytes> (&data)[kGroup]) const {
        if constexpr (kAnyMarked) {
            const u32 wanted = (1u << length) - 1;
            u32 marked = 0;
#pragma unroll
            for (u32 i = 0; i < kGroup; ++i) marked |= u32((group[i].flags & Term::kMarked) != 0) << i;
            if (kUnit == kBytes || marked != 0) {
                return awaitMarked(
                    step.signals, data, wanted, marked & wanted, [&](u32 i) { return group[i].row + offset; },
                    [&](u32 i) { return group[i].flags >> Term::kRankShift; });
            }
        }
#pragma unroll
        for (u32 i = 0; i < kGroup; ++i)
            data[i] = Vector<kBytes>::template loadInUnits<kUnit, Reuse::kNone>(i < length, group[i].row + offset);
        return true;
    }
};

} // namespace shunt::ll
