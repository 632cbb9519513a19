// Keeps an SM from blocks that need all of it, as another library's kernel might. The host half is SmHolder.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt::test {

struct HoldArguments {
    u64* flags; // in pinned host memory: whether it has started, and whether it is to end
    u64 longestNs;
};

template <u32 kHoldThreads>
__global__ void __launch_bounds__(kHoldThreads) hold(const __grid_constant__ HoldArguments a) {
    const u64 startNs = nowNs();
    storeRelease(&a.flags[0], 1);
    while (loadAcquire(&a.flags[1]) == 0 && nowNs() - startNs < a.longestNs) __nanosleep(10'000);
}

} // namespace shunt::test
