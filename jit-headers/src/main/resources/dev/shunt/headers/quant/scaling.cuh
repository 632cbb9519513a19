// The arithmetic of quantization, for every kernel that needs it. The host half is Scaling.java.
#pragma once

#include "core/minifloats.cuh"
#include "core/octet.cuh"

namespace shunt::quant {

constexpr float kLeastAmax = 1e-4f;
constexpr float kMaxE4m3 = 448.0f;
constexpr float kMaxE2m1 = 6.0f;

// Unlike fmaxf and fminf, these keep a NaN.
SHUNT_INLINE float greater(float left, float right) {
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right));
    return result;
}

SHUNT_INLINE float lesser(float left, float right) {
    float result;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right));
    return result;
}

// An amax is the greatest magnitude of some values. Amaxes are ordered as their bits are, with NaN last.
SHUNT_INLINE float amaxOf(const Floats& values) {
    float amax = fabsf(values[0]);
#pragma unroll
    for (u32 i = 1; i < kOctet; ++i) amax = greater(amax, fabsf(values[i]));
    return amax;
}

// The amax of octets of a token type.
template <typename Element>
struct Amax {
    u32 word = 0;

    SHUNT_INLINE void add(const Octet<Element>& octet) {
#pragma unroll
        for (const u32 more : octet.words) word = Element::greaterMagnitudes(word, more);
    }

    SHUNT_INLINE float value() const {
        constexpr u32 kPerWord = 4 / Element::kBytes;
        float values[kPerWord];
        Element::unpack(word, values);
        return greater(fabsf(values[0]), fabsf(values[kPerWord - 1]));
    }
};

template <typename Element, u32 kOctets>
SHUNT_INLINE float amaxOf(const Octet<Element> (&octets)[kOctets]) {
    constexpr u32 kWords = Octet<Element>::kWords;
    Amax<Element> amax = {octets[0].words[0]};
#pragma unroll
    for (u32 i = 1; i < kOctets * kWords; ++i)
        amax.word = Element::greaterMagnitudes(amax.word, octets[i / kWords].words[i % kWords]);
    return amax.value();
}

template <typename Element>
SHUNT_INLINE float amaxOf(const Octet<Element>& octet) {
    return amaxOf<Element, 1>({octet});
}

// Over each group of `kLanes` neighbouring lanes. The whole warp must call it.
template <u32 kLanes>
SHUNT_INLINE float amaxAcross(float amax) {
    if constexpr (kLanes == kWarpSize) {
        amax = __uint_as_float(__reduce_max_sync(kWholeWarp, __float_as_uint(amax)));
    } else if constexpr (kLanes > 1) {
        amax = amaxAcross<kLanes / 2>(greater(amax, __shfl_xor_sync(kWholeWarp, amax, kLanes / 2)));
    }
    return amax;
}

// IEEE division, by the steps that the compiler emits, less its subroutine for extreme exponents: that takes a dozen
// registers, and every zero. The divisor, its reciprocal and the quotient must be normal, and the dividend from 2^-100.
struct Divisor {
    float value;
    float reciprocal;

    SHUNT_INLINE explicit Divisor(float divisor) : value(divisor) {
        float rough;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(divisor));
        reciprocal = fmaf(rough, fmaf(-divisor, rough, 1.0f), rough);
    }

    SHUNT_INLINE float into(float dividend) const {
        const float rough = dividend * reciprocal;
        return fmaf(-reciprocal, fmaf(value, rough, -dividend), rough); // in this order a zero keeps its sign
    }
};

// `target / amax`, or NaN if `amax` is not finite. Both are scaled down, since the largest floats have no reciprocal.
SHUNT_INLINE float stretchTo(float target, float amax) {
    return Divisor(amax * 0x1p-32f).into(target * 0x1p-32f);
}

template <typename Scale>
SHUNT_INLINE float valueOf(u32 stored) {
    float values[32 / Scale::kBits];
    Scale::unpack(stored, values);
    return values[0];
}

template <typename Element>
SHUNT_INLINE float saturate(float value) {
    return lesser(greater(value, -Element::kMax), Element::kMax);
}

// Still to be rounded to `Element`, where it is infinite only if a factor is.
template <typename Element>
SHUNT_INLINE float dequantize(float payload, float scale) {
    const float value = payload * scale;
    return isinf(payload) || isinf(scale) ? value : saturate<Element>(value);
}

} // namespace shunt::quant
