// Quantizes aligned matrices whose blocks tile a patch. The patch stays in registers, so memory is read once.
// No block lies in two patches, so thread blocks never meet. The host half is HostQuantize.java.
#pragma once

#include "quant/matrices.cuh"

namespace shunt::quant {

// Unpacked, a tall block would not fit in registers.
template <typename Element>
SHUNT_INLINE void raise(Octet<Element>& amaxes, const Octet<Element>& octet) {
#pragma unroll
    for (u32 i = 0; i < Octet<Element>::kWords; ++i) {
        amaxes.words[i] = Element::greaterMagnitudes(amaxes.words[i], octet.words[i]);
    }
}

// Turns the amaxes of a thread's rows into those of its blocks, which are taller. All threads must call it.
template <typename R, typename P, u32 kGroups>
SHUNT_INLINE void amaxDown(float (&amaxes)[kGroups]) {
    constexpr u32 kBlockSlots = kGroups * P::kAcross;
    __shared__ u32 shared[P::kRows / R::kRows * kBlockSlots];
    for (u32 slot = threadIdx.x; slot < P::kRows / R::kRows * kBlockSlots; slot += kThreads) shared[slot] = 0;
    __syncthreads();
    u32* own = shared + threadIdx.x / P::kAcross * P::kPasses / R::kRows * kBlockSlots + threadIdx.x % P::kAcross;
#pragma unroll
    for (u32 group = 0; group < kGroups; ++group) atomicMax(own + group * P::kAcross, __float_as_uint(amaxes[group]));
    __syncthreads();
#pragma unroll
    for (u32 group = 0; group < kGroups; ++group) amaxes[group] = __uint_as_float(own[group * P::kAcross]);
}

// As many as there are registers for.
template <typename Element, typename P>
constexpr u32 kQuantizersPerSm = Element::kBytes == 4                    ? 2
                                 : P::kPasses > 4 || __CUDA_ARCH__ < 890 ? 3
                                                                         : 4;

template <typename Element, typename R, typename P>
__global__ void __launch_bounds__(kThreads, kQuantizersPerSm<Element, P>) quantizePatches(const Matrices m) {
    // The part of a block that one thread holds.
    constexpr u32 kOwnRows = lesserOf(R::kRows, P::kPasses);
    constexpr u32 kOwnColumns = lesserOf(R::kColumns, kOctet);
    constexpr u32 kGroups = kOctet / kOwnColumns;
    const P patch(m);
    awaitEarlierKernels();

    // Load the patch.
    Octet<Element> data[P::kPasses];
#pragma unroll
    for (u32 pass = 0; pass < P::kPasses; ++pass) {
        data[pass] = Octet<Element>::template load<true, Reuse::kSoon>(
            patch.count(m, pass), m.values + patch.index(m, pass) * Element::kBytes);
    }

    // Find every amax before encoding anything, or the compiler puts the later loads off.
    float amaxes[P::kPasses / kOwnRows][kGroups] = {};
#pragma unroll
    for (u32 top = 0; top < P::kPasses; top += kOwnRows) {
        Octet<Element> ofColumns = {};
#pragma unroll
        for (u32 pass = top; pass < top + kOwnRows; ++pass) raise(ofColumns, data[pass]);
        Floats values;
        ofColumns.unpack(values);
        float(&own)[kGroups] = amaxes[top / kOwnRows];
#pragma unroll
        for (u32 i = 0; i < kOctet; ++i) own[i / kOwnColumns] = greater(own[i / kOwnColumns], fabsf(values[i]));
        own[0] = amaxAcross<R::kColumns / kOwnColumns>(own[0]);
    }
    if constexpr (R::kRows > kOwnRows) amaxDown<R, P>(amaxes[0]);

#pragma unroll
    for (u32 top = 0; top < P::kPasses; top += kOwnRows) {
        // Make the scales, and encode. The thread with a block's first element writes its scale.
        const bool first =
            patch.count(m, top) > 0 && (patch.row + top) % R::kRows == 0 && patch.column % R::kColumns == 0;
        float multipliers[kGroups];
        const auto scale = R::scaleFor(amaxes[top / kOwnRows][0], m.givenScale);
#pragma unroll
        for (u32 group = 0; group < kGroups; ++group) {
            const auto ofGroup = group == 0 ? scale : R::scaleFor(amaxes[top / kOwnRows][group], m.givenScale);
            if constexpr (kGroups > 1) multipliers[group] = ofGroup.multiplier;
            if (first)
                m.storeScale<R>(patch.matrix, patch.row + top, patch.column + group * kOwnColumns, ofGroup.stored);
        }
#pragma unroll
        for (u32 pass = top; pass < top + kOwnRows; ++pass) {
            Floats values;
            data[pass].unpack(values);
#pragma unroll
            for (u32 i = 0; kGroups > 1 && i < kOctet; ++i) values[i] *= multipliers[i / kOwnColumns];
            using Payload = typename R::Payload;
            (kGroups > 1 ? Octet<Payload>::of(values) : scale.encode(values))
                .template store<true, Reuse::kSoon>(patch.count(m, pass), m.payloadAt<Payload>(patch.index(m, pass)));
        }
    }
}

} // namespace shunt::quant
