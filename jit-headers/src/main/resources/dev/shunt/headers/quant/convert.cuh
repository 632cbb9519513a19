// Converts between float types, with no scales. Its launcher is ConvertKernel.java.
// A thread takes an octet at a time, so no two touch the same byte, even of a type that packs two values in one.
#pragma once

#include "quant/matrices.cuh"

namespace shunt::quant {

struct ConvertArguments {
    const u8* from;
    u8* to;
    u64 count;
};

template <typename From, typename To, bool kAligned>
SHUNT_INLINE void convertOctet(const ConvertArguments& a, u64 octet, int count) {
    Floats values;
    Octet<From>::template load<kAligned, Reuse::kNone>(count, a.from + octet * Octet<From>::kBytes).unpack(values);
#pragma unroll
    for (float& value : values) value = isnan(value) ? __uint_as_float(0x7fffffff) : value; // as arithmetic gives
    Octet<To>::of(values).template store<kAligned, Reuse::kSoon>(count, a.to + octet * Octet<To>::kBytes);
}

template <typename From, typename To>
__global__ void __launch_bounds__(kThreads) convert(const ConvertArguments a) {
    const bool aligned = (u64(a.from) | u64(a.to)) % 16 == 0;
    for (u64 octet = blockIdx.x * kThreads + threadIdx.x; octet * kOctet < a.count; octet += gridDim.x * kThreads) {
        const int count = min(a.count - octet * kOctet, u64(kOctet));
        if (aligned && count == kOctet) {
            convertOctet<From, To, true>(a, octet, count);
        } else {
            convertOctet<From, To, false>(a, octet, count);
        }
    }
}

} // namespace shunt::quant
