// Sends a peer far more commands than a ring holds, from every thread at once. Its launcher is RingFlood.java.
#pragma once

#include "comm/gin.cuh"

namespace shunt::test {

// The region is: | words received | words to send | the peer's signal |
struct FloodArguments {
    WaitGuard guard;
    Gin gin;
    u64* region;
    u32 regionId;
    u32 peer;
    u32 words;
};

template <u32 kThreads>
__global__ void __launch_bounds__(kThreads) flood(const __grid_constant__ FloodArguments a) {
    for (u32 word = threadIdx.x; word < a.words; word += kThreads) {
        a.region[a.words + word] = word + 1;
        a.gin.send(a.guard, 0, a.peer, {a.regionId, word * sizeof(u64), (a.words + word) * sizeof(u64), sizeof(u64)});
    }
    __syncthreads();
    if (threadIdx.x == 0) a.gin.flush(a.guard, 0, a.peer);
    __syncthreads();
    for (u32 word = threadIdx.x; word < a.words; word += kThreads) a.region[a.words + word] = 0;
    if (threadIdx.x != 0) return;
    a.gin.send(a.guard, 0, a.peer, {}, {a.regionId, 2 * a.words * sizeof(u64), 1});
    a.guard.await(a.region + 2 * a.words, 1, 0, a.peer);
}

} // namespace shunt::test
