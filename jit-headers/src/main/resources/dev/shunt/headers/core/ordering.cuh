// Memory operations that order other memory operations. "Acquire" and "release" are at system scope.
#pragma once

#include "core/types.cuh"

namespace shunt {

SHUNT_INLINE u64 loadRelaxed(const u64* address) {
    u64 value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

SHUNT_INLINE void storeRelaxed(u64* address, u64 value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(address), "l"(value) : "memory");
}

// Moved by one instruction, but as two accesses, in either order.
struct alignas(16) WordPair {
    u64 first;
    u64 second;
};

SHUNT_INLINE WordPair loadRelaxed(const WordPair* address) {
    WordPair pair;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pair.first), "=l"(pair.second)
                 : "l"(address)
                 : "memory");
    return pair;
}

SHUNT_INLINE void storeRelaxed(WordPair* address, const WordPair& pair) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(address), "l"(pair.first), "l"(pair.second)
                 : "memory");
}

SHUNT_INLINE u64 loadAcquire(const u64* address) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

SHUNT_INLINE void storeRelease(u64* address, u64 value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(address), "l"(value) : "memory");
}

// For readers on this GPU, which costs a tenth as much.
SHUNT_INLINE void storeReleaseToGrid(u64* address, u64 value) {
    asm volatile("st.release.gpu.global.u64 [%0], %1;" : : "l"(address), "l"(value) : "memory");
}

// True for the last block of the grid to call it, which has then seen all that the others wrote before their calls.
// The counter wraps to zero, ready for the next launch.
SHUNT_INLINE bool arriveLast(u32* counter, u32 blocks = gridDim.x) {
    u32 earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
    return earlier == blocks - 1;
}

// From sm_90, a kernel whose launcher allows it may start before the one ahead of it in the stream has ended. It
// must call this before it touches memory.
SHUNT_INLINE void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// Once every block has called this, such a kernel may take its place on the SMs. So only a grid that waits for no
// other may call it: the place could be the one that the other needs.
SHUNT_INLINE void admitLaterKernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

SHUNT_INLINE u64 nowNs() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

} // namespace shunt
