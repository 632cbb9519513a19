// Memory operations that order other memory operations. "Acquire" and "release" are at system scope.
#pragma once

#include "core/types.cuh"

namespace shunt {

SHUNT_INLINE u64 loadRelaxed(const u64* address) {
    u64 value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

SHUNT_INLINE u64 loadAcquire(const u64* address) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

SHUNT_INLINE void storeRelease(u64* address, u64 value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(address), "l"(value) : "memory");
}

// True for the last block of the grid to call it, which has then seen all that the others wrote before their calls.
// The counter wraps to zero, ready for the next launch.
SHUNT_INLINE bool arriveLast(u32* counter) {
    u32 earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(gridDim.x - 1)
                 : "memory");
    return earlier == gridDim.x - 1;
}

SHUNT_INLINE u64 nowNs() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

} // namespace shunt
