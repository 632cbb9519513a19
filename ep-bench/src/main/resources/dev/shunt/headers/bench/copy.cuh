// The plain copy that benchmarks are measured against. Its launcher is Copy.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt::bench {

struct CopyArguments {
    const uint4* from;
    uint4* to;
    u64 bytes; // a multiple of 16
};

template <u32 kThreads, u32 kInFlight>
__global__ void __launch_bounds__(kThreads) copy(const CopyArguments a) {
    awaitEarlierKernels(); // launched as Shunt's kernels are
    admitLaterKernels();
    const u64 first = u64(blockIdx.x) * kInFlight * kThreads + threadIdx.x;
    uint4 data[kInFlight] = {};
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < a.bytes / 16) data[i] = a.from[first + i * kThreads];
    }
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < a.bytes / 16) a.to[first + i * kThreads] = data[i];
    }
}

} // namespace shunt::bench
