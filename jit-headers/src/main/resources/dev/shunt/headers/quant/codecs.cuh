// The two ways in which combine compresses a row. A whole warp encodes, and a lane has `kOctets` neighbouring octets.
// The host half is RowCodec.java.
#pragma once

#include "quant/formats.cuh"

namespace shunt::quant {

template <typename Payload, u32 kOctets>
struct Code {
    using Data = Vector<kOctets * Octet<Payload>::kBytes>;
    Data payload;
    u32 scale;    // of its block
    float factor; // of its row, if the codec has one

    template <typename Element, typename Scale>
    static SHUNT_INLINE Code of(const Octet<Element> (&octets)[kOctets], const Scale& scale, float factor = 0) {
        Code code = {{}, scale.stored, factor};
#pragma unroll
        for (u32 i = 0; i < kOctets; ++i) {
            const Octet<Payload> encoded = quantize(octets[i], scale);
#pragma unroll
            for (u32 word = 0; word < kWords; ++word) code.payload.words[i * kWords + word] = encoded.words[word];
        }
        return code;
    }

    SHUNT_INLINE void unpack(u32 octet, Floats& values) const {
#pragma unroll
        for (u32 word = 0; word < kWords; ++word)
            Payload::unpack(payload.words[octet * kWords + word], values + word * kOctet / kWords);
    }

private:
    static constexpr u32 kWords = Octet<Payload>::kWords;
};

// No value decodes to more than its amax and a few units in FP32's last place, so only that type can overflow.
template <typename Element>
SHUNT_INLINE Octet<Element> roundDecoded(Floats& values) {
#pragma unroll
    for (float& value : values) value = Element::kBytes == 4 ? saturate<Element>(value) : value;
    return Octet<Element>::of(values);
}

struct Fp8Codec {
    using Payload = E4m3;
    static constexpr u32 kBlock = 128;
    static constexpr u32 kScaleBytes = 4;
    static constexpr bool kHasFactor = false;

    static SHUNT_INLINE float factorFor(float) { return 0; }

    template <typename Element, u32 kOctets>
    static SHUNT_INLINE Code<Payload, kOctets> encode(const Octet<Element> (&octets)[kOctets], float ownAmax, float) {
        const float amax = amaxAcross<kBlock / kOctet / kOctets>(ownAmax);
        return Code<Payload, kOctets>::of(octets, BlockFormat<1, kBlock, Fp32, false>::scaleFor(amax));
    }

    template <typename Element, u32 kOctets>
    static SHUNT_INLINE Octet<Element> decode(const Code<Payload, kOctets>& code, u32 octet) {
        Floats values;
        code.unpack(octet, values);
#pragma unroll
        for (float& value : values) value *= __uint_as_float(code.scale);
        return roundDecoded<Element>(values);
    }
};

// A row that holds a NaN or an infinity has a factor of NaN, and so decodes to NaNs.
struct Nvfp4Codec {
    using Payload = E2m1;
    static constexpr u32 kBlock = 16;
    static constexpr u32 kScaleBytes = 1;
    static constexpr bool kHasFactor = true;

    static SHUNT_INLINE float factorFor(float rowAmax) {
        return stretchTo(kMaxE4m3 * kMaxE2m1, greater(rowAmax, kLeastAmax));
    }

    template <typename Element, u32 kOctets>
    static SHUNT_INLINE Code<Payload, kOctets> encode(const Octet<Element> (&octets)[kOctets], float ownAmax,
                                                      float factor) {
        const float amax = amaxAcross<kBlock / kOctet / kOctets>(ownAmax);
        return Code<Payload, kOctets>::of(octets, Nvfp4Format::scaleFor(amax, factor), factor);
    }

    template <typename Element, u32 kOctets>
    static SHUNT_INLINE Octet<Element> decode(const Code<Payload, kOctets>& code, u32 octet) {
        const float scale = valueOf<E4m3>(code.scale);
        Floats values;
        if constexpr (Element::kBytes == 4) {
            const Divisor factor(code.factor * 4); // so that a quotient overflows only once it is exact
            code.unpack(octet, values);
#pragma unroll
            for (float& value : values) value = factor.into(value * scale) * 4;
            return roundDecoded<Element>(values);
        } else {
            // Each magnitude is a power of two times 1 or 1.5, so two divisions give a table of all eight.
            const Divisor factor(code.factor);
            const float one = factor.into(scale), oneAndAHalf = factor.into(1.5f * scale);
            const auto table = Octet<Element>::of(
                {0 * one, 0.5f * one, one, oneAndAHalf, 2 * one, 2 * oneAndAHalf, 4 * one, 4 * oneAndAHalf});
            const auto bytes = [&](u32 selector) {
                return uint2{__byte_perm(table.words[0], table.words[1], selector),
                             __byte_perm(table.words[2], table.words[3], selector)};
            };
            Octet<Element> decoded;
            SoftE2m1::lookUp(code.payload.words[octet], bytes(0x7531), bytes(0x6420), decoded.words);
            return decoded;
        }
    }
};

} // namespace shunt::quant
