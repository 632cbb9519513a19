// The two kernels of the plain baseline, each with a block for a row. Their launcher is Permutation.java.
#pragma once

#include "ep/reduce.cuh"

namespace shunt::bench {

// For a copy there is one of these; a sum has K, which end at the first with no row.
struct Operand {
    const u8* from;
    u8* to;
    float weight;
    u32 endsPartial;
};

struct PermuteArguments {
    const Operand* operands;
    u32 perRow;
    u32 rowBytes; // a multiple of 16
};

template <u32 kBlockThreads>
__global__ void __launch_bounds__(kBlockThreads) permute(const PermuteArguments a) {
    const Operand row = a.operands[blockIdx.x];
#pragma unroll 4
    for (u32 at = threadIdx.x; at < a.rowBytes / 16; at += kBlockThreads) {
        reinterpret_cast<uint4*>(row.to)[at] = __ldg(reinterpret_cast<const uint4*>(row.from) + at);
    }
}

// It rounds as combine does, so that both are held to the same reference.
template <u32 kBlockThreads, typename Element>
__global__ void __launch_bounds__(kBlockThreads) unpermute(const PermuteArguments a) {
    const Operand* terms = a.operands + u64(blockIdx.x) * a.perRow;
    for (u32 at = threadIdx.x * 16; at < a.rowBytes; at += kBlockThreads * 16) {
        ep::Sum<Element, 16> partial, total;
#pragma unroll 4
        for (u32 k = 0; k < a.perRow; ++k) {
            const Operand term = terms[k];
            partial.add(Vector<16>::loadIf(term.from != nullptr, term.from + at), term.weight);
            if (term.endsPartial) total.add(partial.take(), 1.0f);
        }
        total.take().store(terms->to + at);
    }
}

} // namespace shunt::bench
