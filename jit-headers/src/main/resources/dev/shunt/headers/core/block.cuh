// A block is fifteen warps of workers and one signalling warp, which sits through the fences so that they need not.
#pragma once

#include "core/types.cuh"

namespace shunt {

constexpr u32 kThreads = 512;
constexpr u32 kWorkers = kThreads - kWarpSize;
constexpr u32 kWorkerWarps = kWorkers / kWarpSize;

// The waiting grids of two lanes must fit on the same SMs, which leaves a thread 64 registers.
constexpr u32 kBlocksPerSm = 2;

SHUNT_INLINE u32 laneIndex() {
    return threadIdx.x % kWarpSize;
}

SHUNT_INLINE u32 warpIndex() {
    return threadIdx.x / kWarpSize;
}

SHUNT_INLINE bool isSignaller() {
    return threadIdx.x >= kWorkers;
}

SHUNT_INLINE void syncWorkers() {
    asm volatile("barrier.sync 1, %0;" : : "n"(kWorkers) : "memory");
}

// A barrier that also says whether any worker brought `true`.
SHUNT_INLINE bool anyWorker(bool condition) {
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.or.pred p, 1, %2, p; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"(u32(condition)), "n"(kWorkers)
                 : "memory");
    return any;
}

// Workers pass straight through; the signaller's `awaitHandOff` returns once all of them have.
SHUNT_INLINE void handOff() {
    asm volatile("barrier.arrive 2, %0;" : : "n"(kThreads) : "memory");
}

SHUNT_INLINE void awaitHandOff() {
    asm volatile("barrier.sync 2, %0;" : : "n"(kThreads) : "memory");
}

} // namespace shunt
