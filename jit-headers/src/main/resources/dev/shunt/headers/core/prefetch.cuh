// Starts reads that a kernel would otherwise wait for one after another, or while memory stands idle.
#pragma once

#include "core/block.cuh"

namespace shunt {

constexpr u32 kSectorBytes = 32;
constexpr u32 kLineBytes = 128;

SHUNT_INLINE void prefetchToL2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Fetches a sector into L1 by a copy to nowhere, which measures better than `prefetch.global.L1`. So the address must
// be a valid word's, and the thread must call `awaitPrefetches` before it ends.
SHUNT_INLINE void prefetch(const void* address) {
    __shared__ u32 sink[kWarpSize];
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                 :
                 : "r"(u32(__cvta_generic_to_shared(sink + laneIndex()))), "l"(address));
}

SHUNT_INLINE void awaitPrefetches() {
    asm volatile("cp.async.wait_all;");
}

// For a warp: as much of an array as its lanes have sectors for.
SHUNT_INLINE void prefetchStart(const void* array, u32 bytes) {
    const u32 offset = laneIndex() * kSectorBytes;
    if (offset < bytes) prefetch(static_cast<const u8*>(array) + offset);
}

// For one warp of every block, which share the lines out.
SHUNT_INLINE void prefetchLines(const void* array, u32 bytes) {
#pragma unroll 1
    for (u32 at = (blockIdx.x * kWarpSize + laneIndex()) * kLineBytes; at < bytes;
         at += gridDim.x * kWarpSize * kLineBytes)
        prefetchToL2(static_cast<const u8*>(array) + at);
    __syncwarp();
}

// For one thread. Only GPUs with bulk copies do anything, and only with what is aligned.
SHUNT_INLINE void prefetchToL2(const u8* first, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    if (u64(first) % 16 != 0 || bytes < 16) return;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(first), "r"(bytes / 16 * 16));
#endif
}

} // namespace shunt
