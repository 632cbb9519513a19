// How each recipe turns a block into a scale and a payload, and back. The host half is BlockFormat.java.
//
// `scaleFor` takes the block's amax and the recipe's given scale, if it has one. Its result has the scale as it is
// stored, and encodes the block's octets.
#pragma once

#include "quant/scaling.cuh"

namespace shunt::quant {

// The length of a block that spans its dimension.
constexpr u32 kWhole = 1u << 30;

struct BlockScale {
    float multiplier; // of the values
    u32 stored;

    SHUNT_INLINE Octet<E4m3> encode(const Floats& values) const {
        Floats scaled;
#pragma unroll
        for (u32 i = 0; i < kOctet; ++i) scaled[i] = values[i] * multiplier;
        return Octet<E4m3>::of(scaled);
    }
};

// Blocks of E4M3, with scales of type `ScaleType`. The other formats hide the members that differ.
template <u32 kBlockRows, u32 kBlockColumns, typename ScaleType, bool kPowerOfTwo>
struct BlockFormat {
    using Payload = E4m3;
    using Scale = ScaleType;
    static constexpr u32 kRows = kBlockRows;
    static constexpr u32 kColumns = kBlockColumns;
    static constexpr u32 kScaleBytes = Scale::kBits / 8;
    static constexpr bool kNeedsAmax = true;

    static SHUNT_INLINE BlockScale scaleFor(float blockAmax, float = 0) {
        const float amax = greater(blockAmax, kLeastAmax);
        u32 bits = __float_as_uint(amax * (1.0f / kMaxE4m3));
        if (kPowerOfTwo) bits = (bits + 0x7fffff) & kInfinityBits;
        float multiplier = kPowerOfTwo ? __uint_as_float((254u << 23) - bits) : stretchTo(kMaxE4m3, amax);
        if (__float_as_uint(amax) >= kInfinityBits) {
            bits = kNanBits;
            multiplier = __uint_as_float(kNanBits);
        }
        return {multiplier, kScaleBytes == 1 ? bits >> 23 : bits};
    }

    template <typename Element>
    static SHUNT_INLINE float decode(float payload, float scale, float) {
        return dequantize<Element>(payload, scale);
    }
};

struct PerTokenFormat : BlockFormat<1, kWhole, Fp32, false> {
    struct RowScale {
        Divisor scale;
        u32 stored;

        SHUNT_INLINE Octet<E4m3> encode(const Floats& values) const {
            Floats scaled;
#pragma unroll
            for (u32 i = 0; i < kOctet; ++i) scaled[i] = scale.into(values[i]);
            return Octet<E4m3>::of(scaled);
        }
    };

    static SHUNT_INLINE RowScale scaleFor(float amax, float) {
        const float scale = greater(Divisor(kMaxE4m3).into(amax), 1.0f / (kMaxE4m3 * 512));
        return {Divisor(scale), __float_as_uint(amax) >= kInfinityBits ? kNanBits : __float_as_uint(scale)};
    }
};

struct PerTensorFormat : BlockFormat<1, kWhole, Fp32, false> {
    static constexpr bool kNeedsAmax = false;

    static SHUNT_INLINE BlockScale scaleFor(float, float given) {
        return {Divisor(given).into(1.0f), __float_as_uint(given)};
    }
};

// Its scales are relative to the given one, which multiplies the values.
struct Nvfp4Format : BlockFormat<1, 16, E4m3, false> {
    using Payload = E2m1;

    struct RelativeScale {
        float global;
        Divisor scale;
        u32 stored;

        // The payload is zeros under a scale of zero or NaN.
        SHUNT_INLINE Octet<E2m1> encode(const Floats& values) const {
            Floats scaled;
#pragma unroll
            for (u32 i = 0; i < kOctet; ++i) {
                const float value = values[i] * global;
                scaled[i] = E2m1::kIsSoft ? eighthOfQuotient(fabsf(value)) : scale.into(value);
            }
            const u32 codes = E2m1::kIsSoft ? SoftE2m1::pack(scaled, values) : E2m1::pack(scaled);
            return {scale.value > 0 ? codes : 0};
        }

        // Up to 1. A scale has four significant bits, so a quotient is either exactly between two codes or more than
        // half a unit in the last place from that. Two terms of the reciprocal tell which.
        SHUNT_INLINE float eighthOfQuotient(float magnitude) const {
            const float first = scale.reciprocal * 0.125f, second = fmaf(-scale.value, scale.reciprocal, 1) * first;
            return __saturatef(fmaf(magnitude, first, magnitude * second));
        }
    };

    // A product that is not finite gives NaN. Where one is too small for `Divisor`, the code is zero either way.
    static SHUNT_INLINE RelativeScale scaleFor(float amax, float global) {
        const float wanted[4] = {Divisor(kMaxE2m1).into(global * amax)};
        const u32 stored = E4m3::pack(wanted);
        return {global, Divisor(valueOf<E4m3>(stored)), stored};
    }

    template <typename Element>
    static SHUNT_INLINE float decode(float payload, float scale, float global) {
        const Divisor divisor(global * 4); // so that a quotient overflows only once it is exact
        return saturate<Element>(divisor.into(payload * scale) * 4);
    }
};

template <typename Element, typename Scale>
SHUNT_INLINE auto quantize(const Octet<Element>& octet, const Scale& scale) {
    Floats values;
    octet.unpack(values);
    return scale.encode(values);
}

} // namespace shunt::quant
