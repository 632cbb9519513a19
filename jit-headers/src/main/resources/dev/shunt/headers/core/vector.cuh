// The unit in which a thread moves data: 1, 2, 4, 8 or 16 bytes.
#pragma once

#include "core/types.cuh"

namespace shunt {

enum class Reuse {
    kNone,   // the data is touched for the last time, and should be the first to leave L2
    kSoon,   // it will be read again
    kOnce,   // it will be read once and then discarded, so it should be the last to leave L2
    kLast,   // like kNone, but the rest of its sector is read next, so L1 should keep that
    kUnsaid, // saves a load the registers and instructions of a policy, but L2 keeps its data less well than kSoon's
};

template <Reuse kReuse>
SHUNT_INLINE u64 cachePolicy() {
    u64 policy;
    if constexpr (kReuse == Reuse::kNone || kReuse == Reuse::kLast) {
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    } else if constexpr (kReuse == Reuse::kOnce) {
        asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
    } else {
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    }
    return policy;
}

// Drops a 128-byte line from L2 without writing it back. It counts as a write, of undefined bytes.
SHUNT_INLINE void discardLine(const u8* line) {
    asm volatile("discard.global.L2 [%0], 128;" : : "l"(line) : "memory");
}

// Never `ld.global.nc`: the address may be in a window that a peer wrote while this kernel was running.
#define SHUNT_IF(condition, access) "{ .reg .pred p; setp.ne.u32 p, " condition ", 0; @p " access "; }"
#define SHUNT_LOAD_IF(condition, access, policy, ...)                                                                 \
    if constexpr (kReuse == Reuse::kLast) {                                                                           \
        asm volatile(SHUNT_IF(condition, "ld.global.L1::evict_first.L2::cache_hint." access ", " policy)              \
                     : __VA_ARGS__                                                                                    \
                     : "r"(on), "l"(address), "l"(cachePolicy<kReuse>()));                                            \
    } else if constexpr (kReuse != Reuse::kUnsaid) {                                                                  \
        asm volatile(SHUNT_IF(condition, "ld.global.L1::no_allocate.L2::cache_hint." access ", " policy)              \
                     : __VA_ARGS__                                                                                    \
                     : "r"(on), "l"(address), "l"(cachePolicy<kReuse>()));                                            \
    } else {                                                                                                          \
        asm volatile(SHUNT_IF(condition, "ld.global.L1::no_allocate." access) : __VA_ARGS__ : "r"(on), "l"(address)); \
    }
#define SHUNT_STORE(access, policy, ...)                                       \
    if constexpr (kReuse == Reuse::kNone || kReuse == Reuse::kOnce) {          \
        asm volatile("st.global.L2::cache_hint." access ", " policy ";"        \
                     :                                                         \
                     : "l"(address), __VA_ARGS__, "l"(cachePolicy<kReuse>())); \
    } else {                                                                   \
        asm volatile("st.global." access ";" : : "l"(address), __VA_ARGS__);   \
    }

template <u32 kBytes>
struct Vector {
    static constexpr u32 kWords = ceilDiv(kBytes, 4);
    u32 words[kWords];

    // The result is zero unless `condition` holds. A predicate, unlike a branch, lets loads issue back to back.
    template <Reuse kReuse = Reuse::kSoon>
    static SHUNT_INLINE Vector loadIf(bool condition, const u8* address) {
        Vector loaded = {};
        loaded.template reloadIf<kReuse>(condition, address);
        return loaded;
    }

    template <Reuse kReuse>
    SHUNT_INLINE void reloadIf(bool condition, const u8* address) {
        u32* w = words;
        const u32 on = condition;
        if constexpr (kBytes == 16) {
            SHUNT_LOAD_IF("%4", "v4.u32 {%0, %1, %2, %3}, [%5]", "%6", "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]))
        } else if constexpr (kBytes == 8) {
            SHUNT_LOAD_IF("%2", "v2.u32 {%0, %1}, [%3]", "%4", "+r"(w[0]), "+r"(w[1]))
        } else if constexpr (kBytes == 4) {
            SHUNT_LOAD_IF("%1", "u32 %0, [%2]", "%3", "+r"(w[0]))
        } else if constexpr (kBytes == 1) {
            SHUNT_LOAD_IF("%1", "u8 %0, [%2]", "%3", "+r"(w[0]))
        } else {
            SHUNT_LOAD_IF("%1", "u16 %0, [%2]", "%3", "+r"(w[0]))
        }
    }

    template <Reuse kReuse = Reuse::kSoon>
    SHUNT_INLINE void store(u8* address) const {
        const u32* w = words;
        if constexpr (kBytes == 16) {
            SHUNT_STORE("v4.u32 [%0], {%1, %2, %3, %4}", "%5", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]))
        } else if constexpr (kBytes == 8) {
            SHUNT_STORE("v2.u32 [%0], {%1, %2}", "%3", "r"(w[0]), "r"(w[1]))
        } else if constexpr (kBytes == 4) {
            SHUNT_STORE("u32 [%0], %1", "%2", "r"(w[0]))
        } else if constexpr (kBytes == 1) {
            SHUNT_STORE("u8 [%0], %1", "%2", "r"(w[0]))
        } else {
            SHUNT_STORE("u16 [%0], %1", "%2", "r"(w[0]))
        }
    }

    // These two are for an address that is aligned only to `kUnit` bytes, and move only the first `bytes`, which may be
    // negative. They are rolled, to keep a rare case from taking the registers and the instruction cache.
    template <u32 kUnit, Reuse kReuse = Reuse::kUnsaid>
    static SHUNT_INLINE Vector loadInUnits(const u8* address, int bytes) {
        if constexpr (kUnit == kBytes) {
            return loadIf<kReuse>(bytes > 0, address);
        } else {
            Vector loaded = {};
#pragma unroll 1
            for (int at = kBytes - kUnit; at >= 0; at -= kUnit) {
#pragma unroll
                for (u32 i = kWords - 1; i > 0; --i)
                    loaded.words[i] = __funnelshift_lc(loaded.words[i - 1], loaded.words[i], 8 * kUnit);
                loaded.words[0] = __funnelshift_lc(0, loaded.words[0], 8 * kUnit) |
                                  Vector<kUnit>::template loadIf<Reuse::kUnsaid>(at < bytes, address + at).words[0];
            }
            return loaded;
        }
    }

    template <u32 kUnit, Reuse kReuse = Reuse::kSoon>
    SHUNT_INLINE void storeInUnits(u8* address, int bytes = kBytes) const {
        if constexpr (kUnit == kBytes) {
            if (bytes > 0) store<kReuse>(address);
        } else {
            Vector rest = *this;
#pragma unroll 1
            for (int left = min(bytes, int(kBytes)); left > 0; left -= kUnit, address += kUnit) {
                Vector<kUnit>{rest.words[0]}.store(address);
#pragma unroll
                for (u32 i = 0; i < kWords; ++i)
                    rest.words[i] =
                        __funnelshift_rc(rest.words[i], i + 1 < kWords ? rest.words[(i + 1) % kWords] : 0, 8 * kUnit);
            }
        }
    }

    // With these two, each 32-bit word is an atomic access, which a peer may race with.
    SHUNT_INLINE void reloadRelaxedIf(bool condition, const u8* address) {
        u32* w = words;
        const u32 on = condition;
        if constexpr (kBytes == 16) {
            asm volatile(SHUNT_IF("%4", "ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%5]")
                         : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                         : "r"(on), "l"(address));
        } else {
            static_assert(kBytes == 4);
            asm volatile(SHUNT_IF("%1", "ld.relaxed.sys.global.u32 %0, [%2]") : "+r"(w[0]) : "r"(on), "l"(address));
        }
    }

    SHUNT_INLINE void storeRelaxed(u8* address) const {
        const u32* w = words;
        if constexpr (kBytes == 16) {
            asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};"
                         :
                         : "l"(address), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
        } else if constexpr (kBytes == 8) {
            asm volatile("st.relaxed.sys.global.v2.u32 [%0], {%1, %2};" : : "l"(address), "r"(w[0]), "r"(w[1]));
        } else {
            static_assert(kBytes == 4);
            asm volatile("st.relaxed.sys.global.u32 [%0], %1;" : : "l"(address), "r"(w[0]));
        }
    }
};

#undef SHUNT_LOAD_IF
#undef SHUNT_STORE
#undef SHUNT_IF

} // namespace shunt
