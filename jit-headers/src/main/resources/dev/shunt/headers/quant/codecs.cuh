// The two ways in which combine compresses a row. A warp encodes 256 neighbouring values, an octet a lane.
// The host half is RowCodec.java.
#pragma once

#include "quant/formats.cuh"

namespace shunt::quant {

template <typename Payload>
struct Code {
    Octet<Payload> payload;
    u32 scale;    // of its block
    float factor; // of its row, if the codec has one
};

struct Fp8Codec {
    using Payload = E4m3;
    static constexpr u32 kBlock = 128;
    static constexpr u32 kScaleBytes = 4;
    static constexpr bool kHasFactor = false;

    static SHUNT_INLINE Code<Payload> encode(const Floats& values, float) {
        const auto scale = BlockFormat<1, kBlock, Fp32, false>::scaleFor(amaxAcross<kBlock / kOctet>(amaxOf(values)));
        return {scale.encode(values), scale.stored};
    }

    static SHUNT_INLINE void decode(const Code<Payload>& code, Floats& values) {
        code.payload.unpack(values);
#pragma unroll
        for (float& value : values) value *= __uint_as_float(code.scale);
    }
};

// A row that holds a NaN or an infinity has a factor of NaN, and so decodes to NaNs.
struct Nvfp4Codec {
    using Payload = E2m1;
    static constexpr u32 kBlock = 16;
    static constexpr u32 kScaleBytes = 1;
    static constexpr bool kHasFactor = true;

    static SHUNT_INLINE Code<Payload> encode(const Floats& values, float rowAmax) {
        const float factor = stretchTo(kMaxE4m3 * kMaxE2m1, greater(rowAmax, kLeastAmax));
        const auto scale = Nvfp4Format::scaleFor(amaxAcross<kBlock / kOctet>(amaxOf(values)), factor);
        return {scale.encode(values), scale.stored, factor};
    }

    static SHUNT_INLINE void decode(const Code<Payload>& code, Floats& values) {
        const float scale = valueOf<E4m3>(code.scale);
        const Divisor factor(code.factor * 4); // so that a quotient overflows only once it is exact
        code.payload.unpack(values);
#pragma unroll
        for (float& value : values) value = factor.into(value * scale) * 4;
    }
};

} // namespace shunt::quant
