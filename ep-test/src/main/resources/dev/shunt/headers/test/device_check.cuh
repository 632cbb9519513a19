// Follows each operation of a soak: counts the bytes that are wrong, poisons them all for the next step, and now and
// then holds its rank up. Its launcher is DeviceCheck.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt::test {

struct CheckState {
    u64 wrongBytes;
    u64 random;
};

struct CheckArguments {
    u8* got;
    const u8* expected;
    u64 bytes;
    CheckState* state;
    u32 poison;
};

template <u32 kThreads>
__global__ void __launch_bounds__(kThreads) check(const CheckArguments a) {
    u64 wrong = 0;
    for (u64 at = blockIdx.x * kThreads + threadIdx.x; at < a.bytes; at += gridDim.x * kThreads) {
        wrong += a.got[at] != a.expected[at];
        a.got[at] = a.poison;
    }
    if (wrong != 0) atomicAdd(&a.state->wrongBytes, wrong);
    if (blockIdx.x != 0 || threadIdx.x != 0) return;

    const u64 random = a.state->random = a.state->random * 6364136223846793005 + 1442695040888963407;
    const u64 longestNs = random >> 50 == 0 ? 2000000 : random >> 59 == 0 ? 20000 : 0;
    const u64 endNs = nowNs() + (longestNs * (random >> 24 & 0xffff) >> 16);
    while (nowNs() < endNs) continue;
}

} // namespace shunt::test
