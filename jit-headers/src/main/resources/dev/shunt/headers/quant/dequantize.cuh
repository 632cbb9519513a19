// Dequantizes any matrices in any blocks, a patch at a time. The host half is HostDequantize.java.
// Each value is one FP32 product of payload and scale, saturated and rounded once.
#pragma once

#include "quant/matrices.cuh"

namespace shunt::quant {

// An ordinary load, since neighbouring threads and rows want the same scale from L1.
template <typename R>
SHUNT_INLINE float loadScale(const u8* address) {
    return valueOf<typename R::Scale>(R::kScaleBytes == 4   ? *reinterpret_cast<const u32*>(address)
                                      : R::kScaleBytes == 2 ? *reinterpret_cast<const u16*>(address)
                                                            : *address);
}

template <typename Element, typename R, typename Payload, bool kAligned>
SHUNT_INLINE void dequantizePatch(const Matrices& m, const WidePatch& patch) {
    constexpr u32 kPasses = WidePatch::kPasses;

    // Load the patch's payload.
    Octet<Payload> data[kPasses];
#pragma unroll
    for (u32 pass = 0; pass < kPasses; ++pass) {
        data[pass] = Octet<Payload>::template load<kAligned, Reuse::kSoon>(patch.count(m, pass),
                                                                           m.payloadAt<Payload>(patch.index(m, pass)));
    }

    // Load its scales. A thread's rows, or its columns, often share their scales.
    constexpr u32 kDown = R::kRows % kPasses == 0 ? 1 : kPasses;
    constexpr u32 kAcross = R::kColumns % kOctet == 0 ? 1 : kOctet;
    float scales[kDown][kAcross];
#pragma unroll
    for (u32 i = 0; i < kDown * kAcross; ++i) {
        scales[i / kAcross][i % kAcross] = loadScale<R>(m.scaleOf<R>(
            patch.matrix, min(patch.row + i / kAcross, m.rows - 1), min(patch.column + i % kAcross, m.columns - 1)));
    }

    // Multiply, round and store.
#pragma unroll
    for (u32 pass = 0; pass < kPasses; ++pass) {
        Floats values;
        data[pass].unpack(values);
#pragma unroll
        for (u32 i = 0; i < kOctet; ++i)
            values[i] = R::template decode<Element>(values[i], scales[pass % kDown][i % kAcross], m.givenScale);
        Octet<Element>::of(values).template store<kAligned, Reuse::kSoon>(
            patch.count(m, pass), m.values + patch.index(m, pass) * Element::kBytes);
    }
}

// As many as there are registers for.
template <typename Element, typename R>
constexpr u32 kDequantizersPerSm = R::kColumns % kOctet != 0 ? (R::kRows % WidePatch::kPasses == 0 ? 4 : 2)
                                   : Element::kBytes == 2    ? 5
                                   : __CUDA_ARCH__ < 1000    ? 4
                                                             : 3;

template <typename Element, typename R, typename Payload>
__global__ void __launch_bounds__(kThreads, kDequantizersPerSm<Element, R>) dequantizePatches(const Matrices m) {
    const WidePatch patch(m);
    awaitEarlierKernels();
    if (m.isAligned()) {
        dequantizePatch<Element, R, Payload, true>(m, patch);
    } else {
        dequantizePatch<Element, R, Payload, false>(m, patch);
    }
}

} // namespace shunt::quant
