// Empties L2 by reading through a larger buffer, as a layer's GEMM does with its weights. Its launcher is Evictor.java.
#pragma once

#include "core/types.cuh"

namespace shunt::bench {

struct EvictArguments {
    uint4* zeros; // a whole number of blocks' worth
};

template <u32 kThreads, u32 kInFlight>
__global__ void __launch_bounds__(kThreads) evict(const EvictArguments a) {
    uint4* first = a.zeros + u64(blockIdx.x) * kInFlight * kThreads + threadIdx.x;
    u32 bits = 0;
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
        const uint4 data = first[i * kThreads];
        bits |= data.x | data.y | data.z | data.w;
    }
    if (bits != 0) *first = {}; // which keeps the loads
}

} // namespace shunt::bench
