// The unit in which a thread moves data: 2, 4, 8 or 16 bytes.
#pragma once

#include "core/types.cuh"

namespace shunt {

template <u32 kBytes>
struct Vector {
    static constexpr u32 kWords = ceilDiv(kBytes, 4);
    u32 words[kWords];

    // Never `ld.global.nc`: the address may be in a window that a peer wrote while this kernel was running.
    static SHUNT_INLINE Vector load(const u8* address) {
        Vector loaded;
        u32* w = loaded.words;
        if constexpr (kBytes == 16) {
            asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                         : "l"(address));
        } else if constexpr (kBytes == 8) {
            asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(address));
        } else if constexpr (kBytes == 4) {
            asm volatile("ld.global.u32 %0, [%1];" : "=r"(w[0]) : "l"(address));
        } else {
            asm volatile("ld.global.u16 %0, [%1];" : "=r"(w[0]) : "l"(address));
        }
        return loaded;
    }

    SHUNT_INLINE void store(u8* address) const {
        const u32* w = words;
        if constexpr (kBytes == 16) {
            asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                         :
                         : "l"(address), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
        } else if constexpr (kBytes == 8) {
            asm volatile("st.global.v2.u32 [%0], {%1, %2};" : : "l"(address), "r"(w[0]), "r"(w[1]));
        } else if constexpr (kBytes == 4) {
            asm volatile("st.global.u32 [%0], %1;" : : "l"(address), "r"(w[0]));
        } else {
            asm volatile("st.global.u16 [%0], %1;" : : "l"(address), "r"(w[0]));
        }
    }
};

} // namespace shunt
