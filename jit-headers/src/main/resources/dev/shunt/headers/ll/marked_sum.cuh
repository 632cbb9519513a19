// Sums the terms of each token of a tile as they arrive, with the rounding of ep/reduce.cuh.
#pragma once

#include "ep/reduce.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct MarkedSum {
    const Step<S>& step;
    const Terms<S>& tile;

    SHUNT_INLINE void run(const Span<S>& span, bool aligned) const {
        if (aligned) {
            sum<16, 16, S::kTopK <= 8 ? S::kTopK : 4>(span.headBytes, span.endByte());
        } else {
            sum<4, S::kUnitBytes, 1>(span.headBytes, span.endByte());
        }
    }

private:
    // The caller's tensors are accessed `kUnit` bytes at a time, and `kGroup` terms are awaited together.
    template <u32 kBytes, u32 kUnit, u32 kGroup>
    SHUNT_INLINE void sum(u32 begin, u32 end) const {
#pragma unroll 1
        for (u32 at = begin + threadIdx.x * kBytes; at < end; at += kWorkers * kBytes) {
            const u32 row = at / S::kRowBytes;
            const u32 offset = at % S::kRowBytes;
            const u32 length = tile.lengths[row];
            Sum<typename S::Element, kBytes> partial, total;
#pragma unroll 1
            for (u32 first = 0; first < (kGroup == S::kTopK ? 1 : length); first += kGroup) {
                const Term* terms = tile.terms + row * S::kTopK + first;
                const u32 count = min(length - first, kGroup);
                Vector<kBytes> data[kGroup];
                if (!fetch<kUnit>(terms, count, offset, data)) return;
#pragma unroll
                for (u32 i = 0; i < kGroup && i < count; ++i) {
                    const u32 flags = terms[i].flags;
                    if (S::kExpertMajor && !(flags & Term::kWholeShare)) {
                        partial.add(data[i], terms[i].weight);
                        if (!(flags & Term::kEndsShare)) continue;
                        data[i] = partial.take();
                    }
                    total.add(data[i], 1.0f);
                    if (flags & Term::kMarked) restoreMarker<kBytes>(terms[i].row + offset);
                }
            }
            total.take().template storeInUnits<kUnit>(tile.to[row] + offset);
        }
    }

    template <u32 kUnit, u32 kBytes, u32 kGroup>
    SHUNT_INLINE bool fetch(const Term* terms, u32 count, u32 offset, Vector<kBytes> (&data)[kGroup]) const {
        const auto termAt = [&](u32 i) -> const Term& { return terms[S::kTopK % kGroup == 0 || i < count ? i : 0]; };
        const u32 wanted = (1u << count) - 1;
        u32 marked = 0;
#pragma unroll
        for (u32 i = 0; i < kGroup; ++i) marked |= u32((termAt(i).flags & Term::kMarked) != 0) << i;
        if (kUnit < kBytes && marked == 0) {
            data[0] = Vector<kBytes>::template loadInUnits<kUnit>(count != 0, terms->row + offset);
            return true;
        }
        return awaitAllMarked(
            step.signals, data, wanted, marked & wanted, [&](u32 i) { return termAt(i).row + offset; },
            [&](u32 i) { return terms[i].flags >> Term::kRankShift; });
    }
};

} // namespace shunt::ll
