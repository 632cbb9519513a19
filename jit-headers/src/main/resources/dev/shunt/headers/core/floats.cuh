// Token types. Each converts between a 32-bit word of elements and FP32 values, rounding to nearest even.
// `greaterMagnitudes` compares two words element by element, and keeps a NaN. Its signs are arbitrary.
#pragma once

#include "core/types.cuh"

namespace shunt {

constexpr u32 kInfinityBits = 0x7f800000;
constexpr u32 kNanBits = 0x7fc00000;

#if __CUDA_ARCH__ >= 860
#define SHUNT_MAX_ABS(type, left, right) asm("max.NaN.xorsign.abs." type " %0, %0, %1;" : "+r"(left) : "r"(right))
#else
#define SHUNT_MAX_ABS(type, left, right)                                                         \
    asm("{ .reg .b32 a, b; abs." type " a, %0; abs." type " b, %1; max.NaN." type " %0, a, b; }" \
        : "+r"(left)                                                                             \
        : "r"(right))
#endif

struct Bf16 {
    static constexpr u32 kBytes = 2;
    static constexpr u32 kBits = 16;
    static constexpr float kMax = 0x1.fep127f;

    static SHUNT_INLINE void unpack(u32 word, float* values) {
        values[0] = __uint_as_float(word << 16);
        values[1] = __uint_as_float(word & 0xffff0000u);
    }

    static SHUNT_INLINE u32 pack(const float* values) {
        u32 word;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[1]), "f"(values[0]));
        return word;
    }

    static SHUNT_INLINE u32 greaterMagnitudes(u32 left, u32 right) {
        SHUNT_MAX_ABS("bf16x2", left, right);
        return left;
    }
};

struct Fp16 {
    static constexpr u32 kBytes = 2;
    static constexpr u32 kBits = 16;
    static constexpr float kMax = 65504.0f;

    static SHUNT_INLINE void unpack(u32 word, float* values) {
        asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
            : "=f"(values[0]), "=f"(values[1])
            : "r"(word));
    }

    static SHUNT_INLINE u32 pack(const float* values) {
        u32 word;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[1]), "f"(values[0]));
        return word;
    }

    static SHUNT_INLINE u32 greaterMagnitudes(u32 left, u32 right) {
        SHUNT_MAX_ABS("f16x2", left, right);
        return left;
    }
};

#undef SHUNT_MAX_ABS

struct Fp32 {
    static constexpr u32 kBytes = 4;
    static constexpr u32 kBits = 32;
    static constexpr float kMax = 0x1.fffffep127f;

    static SHUNT_INLINE void unpack(u32 word, float* values) { values[0] = __uint_as_float(word); }

    static SHUNT_INLINE u32 pack(const float* values) { return __float_as_uint(values[0]); }

    static SHUNT_INLINE u32 greaterMagnitudes(u32 left, u32 right) {
        return max(left & 0x7fffffff, right & 0x7fffffff);
    }
};

} // namespace shunt
