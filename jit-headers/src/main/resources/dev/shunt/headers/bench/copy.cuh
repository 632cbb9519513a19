// The plain copy that benchmarks are measured against. Its launcher is Copy.java.
#pragma once

#include "core/vector.cuh"

namespace shunt::bench {

struct CopyArguments {
    const u8* from;
    u8* to;
    u64 bytes; // a multiple of 16
};

template <u32 kThreads, u32 kInFlight>
__global__ void __launch_bounds__(kThreads) copy(const CopyArguments a) {
    const u64 first = (u64(blockIdx.x) * kInFlight * kThreads + threadIdx.x) * 16;
    Vector<16> data[kInFlight] = {};
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads * 16 < a.bytes) data[i] = Vector<16>::load(a.from + first + i * kThreads * 16);
    }
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads * 16 < a.bytes) data[i].store(a.to + first + i * kThreads * 16);
    }
}

} // namespace shunt::bench
