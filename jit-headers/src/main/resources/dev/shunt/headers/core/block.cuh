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

// For a value that a whole warp shares. It shows the compiler that a branch on the value cannot diverge; otherwise
// every shuffle inside that branch gets a second, slow copy.
SHUNT_INLINE u32 uniform(u32 value) {
    return __shfl_sync(kWholeWarp, value, 0);
}

// For a whole warp, after its lanes have waited separately: whether all of them succeeded. Only an `aligned`
// instruction shows the compiler that they are together again, and this one is the cheapest. See `uniform` for why that
// matters.
SHUNT_INLINE bool allRejoin(bool succeeded) {
    asm volatile("bar.arrive 7, 32;");
    return __all_sync(kWholeWarp, succeeded);
}

// For an object in shared memory, and whole warps. From sm_90 its address comes from a slow special register, which
// the compiler reads again at every use unless the address is hidden from it like this.
template <typename T>
SHUNT_INLINE T& withAddressKept(T& shared) {
    return *static_cast<T*>(__cvta_shared_to_generic(uniform(__cvta_generic_to_shared(&shared))));
}

// The whole warp must call it.
SHUNT_INLINE u32 warpIndex() {
    return uniform(threadIdx.x / kWarpSize);
}

// The sum over this lane and those below it.
SHUNT_INLINE u32 warpPrefixSum(u32 value) {
#pragma unroll
    for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
        const u32 lower = __shfl_up_sync(kWholeWarp, value, distance);
        if (laneIndex() >= distance) value += lower;
    }
    return value;
}

SHUNT_INLINE bool isSignaller() {
    return warpIndex() == kWorkerWarps;
}

SHUNT_INLINE void syncWorkers() {
    asm volatile("bar.sync 1, %0;" : : "n"(kWorkers) : "memory");
}

// A barrier that also says whether any worker brought `true`.
SHUNT_INLINE bool anyWorker(bool condition) {
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 1, %2, p; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"(u32(condition)), "n"(kWorkers)
                 : "memory");
    return uniform(any);
}

// Running sums over the workers. Lives in shared memory.
struct BlockSum {
    u32 ofWarp[kWorkerWarps];

    // `total`, plus the values of the workers below this one. All their values are then added to `total`.
    SHUNT_INLINE u32 before(u32 value, u32& total) {
        const u32 warp = warpIndex();
        const u32 through = warpPrefixSum(value);
        if (laneIndex() == kWarpSize - 1) ofWarp[warp] = through;
        syncWorkers();
        const u32 theirs = laneIndex() < kWorkerWarps ? ofWarp[laneIndex()] : 0;
        const u32 lower = total + __reduce_add_sync(kWholeWarp, laneIndex() < warp ? theirs : 0);
        total += __reduce_add_sync(kWholeWarp, theirs);
        syncWorkers();
        return lower + through - value;
    }
};

// A barrier that gives the union of the workers' bits. Lives in shared memory; between two uses comes another barrier.
struct BlockUnion {
    u32 ofWarp[kWorkerWarps];

    SHUNT_INLINE u32 of(u32 bits) {
        ofWarp[threadIdx.x / kWarpSize] = __reduce_or_sync(kWholeWarp, bits);
        syncWorkers();
        return last();
    }

    // The same again, for whole warps, which spares a register to keep it in.
    SHUNT_INLINE u32 last() const { return __reduce_or_sync(kWholeWarp, ofWarp[min(laneIndex(), kWorkerWarps - 1)]); }
};

// Workers pass straight through; the signaller's `awaitHandOff` returns once all of them have. A kernel that hands
// off more than once uses a different `kPoint` each time, since the signaller may still be busy with the last.
template <u32 kPoint>
SHUNT_INLINE void handOff() {
    asm volatile("bar.arrive %0, %1;" : : "n"(2 + kPoint), "n"(kThreads) : "memory");
}

template <u32 kPoint>
SHUNT_INLINE void awaitHandOff() {
    asm volatile("bar.sync %0, %1;" : : "n"(2 + kPoint), "n"(kThreads) : "memory");
}

} // namespace shunt
