// Floats of a byte or less, packed into words as the token types are. Encoding rounds to nearest even and saturates,
// at infinity too. The host half is Minifloat.java.
#pragma once

#include "core/floats.cuh"

namespace shunt {

// For GPUs that have no instruction for the format. Codes above `kMaxCode` are NaN, except `kInfinityCode`.
template <u32 kExponentBits, u32 kMantissaBits, u32 kMaxCode, u32 kInfinityCode = 0>
struct Minifloat {
    static constexpr u32 kBits = 1 + kExponentBits + kMantissaBits;

    static SHUNT_INLINE void unpack(u32 word, float* values) {
#pragma unroll
        for (u32 i = 0; i < 32 / kBits; ++i) values[i] = decode(word >> i * kBits);
    }

    static SHUNT_INLINE u32 pack(const float* values) {
        u32 word = 0;
#pragma unroll
        for (u32 i = 0; i < 32 / kBits; ++i) word |= encode(values[i]) << i * kBits;
        return word;
    }

private:
    static constexpr u32 kSign = 1u << (kBits - 1);
    static constexpr u32 kDroppedBits = 23 - kMantissaBits;
    static constexpr u32 kRebias = (128 - (1u << (kExponentBits - 1))) << 23;

    static SHUNT_INLINE u32 encode(float value) {
        // Beside this power of two, a float's last place is worth the least subnormal, so an addition does the
        // rounding.
        constexpr u32 kAnchor = kRebias + ((1 + kDroppedBits) << 23);
        const u32 bits = __float_as_uint(value);
        const u32 magnitude = bits & 0x7fffffff;
        const u32 subnormal = __float_as_uint(fabsf(value) + __uint_as_float(kAnchor)) - kAnchor;
        const u32 tieToEven = (1u << (kDroppedBits - 1)) - 1 + (magnitude >> kDroppedBits & 1);
        const u32 normal = (magnitude - kRebias + tieToEven) >> kDroppedBits;
        const u32 code = magnitude < kRebias + (1u << 23) ? subnormal : min(normal, kMaxCode);
        return magnitude > kInfinityBits ? kSign - 1 : code | (bits >> (32 - kBits) & kSign);
    }

    static SHUNT_INLINE float decode(u32 code) {
        const u32 magnitude = code & (kSign - 1);
        const u32 special = magnitude == kInfinityCode ? kInfinityBits : kNanBits;
        const u32 bits = (code & kSign) << (32 - kBits) | (magnitude > kMaxCode ? special : magnitude << kDroppedBits);
        return __uint_as_float(bits) * __uint_as_float(kRebias + (127u << 23));
    }
};

using SoftE4m3 = Minifloat<4, 3, 0x7e>;
using SoftE5m2 = Minifloat<5, 2, 0x7b, 0x7c>;

struct SoftE2m1 {
    static constexpr u32 kBits = 4;
    static constexpr bool kIsSoft = true;

    // One instruction looks up a byte for each of four codes. So `uppers` and `lowers` are the bytes of eight 16-bit
    // floats, one for each magnitude; `pairs` gets those of a word's codes, with their signs.
    static SHUNT_INLINE void lookUp(u32 word, uint2 uppers, uint2 lowers, u32 (&pairs)[4]) {
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
            const u32 magnitudes = (word & 0x77777777) >> 16 * half;
            const u32 signs = __byte_perm(word << 4, word, half == 0 ? 0x5140 : 0x7362) & 0x80808080;
            const u32 upper = __byte_perm(uppers.x, uppers.y, magnitudes) | signs;
            const u32 lower = __byte_perm(lowers.x, lowers.y, magnitudes);
            pairs[2 * half] = __byte_perm(upper, lower, 0x1504);
            pairs[2 * half + 1] = __byte_perm(upper, lower, 0x3726);
        }
    }

    static SHUNT_INLINE void unpack(u32 word, float* values) {
        u32 pairs[4];
        lookUp(word, {0x3e3c3800, 0x46444240}, {0, 0}, pairs);
#pragma unroll
        for (u32 i = 0; i < 4; ++i) Fp16::unpack(pairs[i], values + 2 * i);
    }

    // A NaN must be positive, as arithmetic leaves it.
    static SHUNT_INLINE u32 pack(const float* values) {
        float eighths[8];
#pragma unroll
        for (u32 i = 0; i < 8; ++i) eighths[i] = fminf(fabsf(values[i]) * 0.125f, 1);
        return pack(eighths, values);
    }

    // From an eighth of each magnitude, up to 1. A code is the least of three lines, which an addition rounds. The
    // last has only to tell 4 from 6, so it rises by a half just after 5, and never reaches 8.
    static SHUNT_INLINE u32 pack(const float* eighths, const float* withSigns) {
        constexpr u32 kAnchorBits = 0x4b000000;
        constexpr float kAnchor = 0x1p23f, kBelowFourFifths = 0x1.999998p-1f;
        u32 codes = 0, signs = 0;
#pragma unroll
        for (int i = 7; i >= 0; --i) {
            const auto line = [&](float slope, float start) {
                return __float_as_uint(fmaf(eighths[i], slope, kAnchor + start));
            };
            codes = codes * 16 + (min(min(line(16, 0), line(8, 2)), line(kBelowFourFifths, 6)) - kAnchorBits);
            signs = __funnelshift_l(__float_as_uint(withSigns[i]), signs, 4);
        }
        return codes | (signs & 0x88888888);
    }
};

#if __CUDA_ARCH__ >= 890
#define SHUNT_FP8(Type, name)                                                      \
    struct Type {                                                                  \
        static constexpr u32 kBits = 8;                                            \
                                                                                   \
        static SHUNT_INLINE void unpack(u32 word, float* values) {                 \
            u32 low, high;                                                         \
            asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2;"                            \
                "cvt.rn.f16x2." name " %0, a; cvt.rn.f16x2." name " %1, b; }"      \
                : "=r"(low), "=r"(high)                                            \
                : "r"(word));                                                      \
            Fp16::unpack(low, values);                                             \
            Fp16::unpack(high, values + 2);                                        \
        }                                                                          \
                                                                                   \
        static SHUNT_INLINE u32 pack(const float* values) {                        \
            u32 word;                                                              \
            asm("{ .reg .b16 a, b; cvt.rn.satfinite." name                         \
                ".f32 a, %2, %1;"                                                  \
                "cvt.rn.satfinite." name ".f32 b, %4, %3; mov.b32 %0, {a, b}; }"   \
                : "=r"(word)                                                       \
                : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])); \
            return word;                                                           \
        }                                                                          \
    }
SHUNT_FP8(E4m3, "e4m3x2");
SHUNT_FP8(E5m2, "e5m2x2");
#undef SHUNT_FP8
#else
using E4m3 = SoftE4m3;
using E5m2 = SoftE5m2;
#endif

#if __CUDA_ARCH__ >= 1000 && defined(__CUDA_ARCH_SPECIFIC__)
struct E2m1 {
    static constexpr u32 kBits = 4;
    static constexpr bool kIsSoft = false;

    static SHUNT_INLINE void unpack(u32 word, float* values) {
#pragma unroll
        for (u32 pair = 0; pair < 4; ++pair) {
            u32 halves;
            asm("{ .reg .b8 a, b, c, d; mov.b32 {a, b, c, d}, %1; cvt.rn.f16x2.e2m1x2 %0, a; }"
                : "=r"(halves)
                : "r"(word >> 8 * pair));
            Fp16::unpack(halves, values + 2 * pair);
        }
    }

    static SHUNT_INLINE u32 pack(const float* v) {
        u32 word;
        asm("{ .reg .b8 a, b, c, d;"
            "cvt.rn.satfinite.e2m1x2.f32 a, %2, %1; cvt.rn.satfinite.e2m1x2.f32 b, %4, %3;"
            "cvt.rn.satfinite.e2m1x2.f32 c, %6, %5; cvt.rn.satfinite.e2m1x2.f32 d, %8, %7;"
            "mov.b32 %0, {a, b, c, d}; }"
            : "=r"(word)
            : "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]), "f"(v[4]), "f"(v[5]), "f"(v[6]), "f"(v[7]));
        return word;
    }
};
#else
using E2m1 = SoftE2m1;
#endif

// A power of two, from 2^-127. Encoding takes the least one that is not below the magnitude.
struct E8m0 {
    static constexpr u32 kBits = 8;

    static SHUNT_INLINE void unpack(u32 word, float* values) {
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            const u32 code = word >> 8 * i & 0xff;
            values[i] = __uint_as_float(code == 0xff ? kNanBits : max(code << 23, kLeastBits));
        }
    }

    static SHUNT_INLINE u32 pack(const float* values) {
        u32 word = 0;
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            const u32 magnitude = __float_as_uint(values[i]) & 0x7fffffff;
            const u32 code = magnitude <= kLeastBits ? 0 : min((magnitude + 0x7fffff) >> 23, 0xfeu);
            word |= (magnitude > kInfinityBits ? 0xff : code) << 8 * i;
        }
        return word;
    }

private:
    static constexpr u32 kLeastBits = 1u << 22;
};

} // namespace shunt
