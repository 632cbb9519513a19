// The amaxes of whole tokens, for a recipe with one scale a row. The tokens stay in L2, to be read again and quantized.
#pragma once

#include "ep/entry.cuh"

namespace shunt::ep {

// For a warp: the amax of some octets a lane, from one element of a token on.
template <typename S, bool kAligned, u32 kOctets>
SHUNT_INLINE void addToAmax(quant::Amax<typename S::Element>& amax, const u8* token, u32 first) {
    using Element = typename S::Element;
    Octet<Element> data[kOctets];
#pragma unroll
    for (u32 i = 0; i < kOctets; ++i) {
        const u32 column = first + (i * kWarpSize + laneIndex()) * kOctet;
        data[i] = Octet<Element>::template load<kAligned, Reuse::kUnsaid>(S::kHidden - column,
                                                                          token + column * Element::kBytes);
    }
#pragma unroll
    for (const Octet<Element>& octet : data) amax.add(octet);
}

// For all workers: raises `amaxes`, which are in shared memory, to those of some rows. `tokenAt(row)` may be null.
template <typename S, typename TokenAt>
SHUNT_INLINE void measureRows(u32* amaxes, u32 rows, TokenAt tokenAt) {
    constexpr u32 kInFlight = (__CUDA_ARCH__ >= 900 ? 112 : 64) / Octet<typename S::Element>::kBytes;
    constexpr u32 kWarpElements = kWarpSize * kOctet;
    constexpr u32 kParts = ceilDiv(S::kHidden, kInFlight * kWarpElements);
#pragma unroll 1
    for (u32 part = warpIndex(); part < rows * kParts; part += kWorkerWarps) {
        const u8* token = tokenAt(part / kParts);
        const u32 first = part % kParts * kInFlight * kWarpElements;
        quant::Amax<typename S::Element> amax;
        if (S::kHidden % kOctet == 0 && token != nullptr && S::isAligned(token)) {
            addToAmax<S, true, kInFlight>(amax, token, first);
        } else if (token != nullptr) {
#pragma unroll 1
            for (u32 i = 0; i < kInFlight; ++i) addToAmax<S, false, 1>(amax, token, first + i * kWarpElements);
        }
        const float ofWarp = quant::amaxAcross<kWarpSize>(amax.value());
        if (laneIndex() == 0) atomicMax(amaxes + part / kParts, __float_as_uint(ofWarp));
    }
}

} // namespace shunt::ep
