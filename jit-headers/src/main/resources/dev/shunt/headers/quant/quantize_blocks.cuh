// Quantizes any matrices in any blocks. A lane group reads a block for its amax. To encode it, they read again,
// from cache, what they have no registers for. The host half is HostQuantize.java.
#pragma once

#include "quant/matrices.cuh"

namespace shunt::quant {

// A lane group is one thread, a warp or the thread block.
template <u32 kLaneGroup>
SHUNT_INLINE float amaxOfLaneGroup(float amax) {
    amax = amaxAcross<lesserOf(kLaneGroup, kWarpSize)>(amax);
    if constexpr (kLaneGroup == kThreads) {
        __shared__ float ofWarps[kThreads / kWarpSize];
        __syncthreads(); // the last block's have been read
        ofWarps[threadIdx.x / kWarpSize] = amax;
        __syncthreads();
        amax = amaxAcross<kWarpSize>(ofWarps[threadIdx.x % (kThreads / kWarpSize)]);
    }
    return amax;
}

// A block's octets, numbered row by row. Those past the last have no elements.
template <typename Element, typename R, bool kAligned>
struct Block {
    using Item = Conditional<(u64(R::kRows) * ceilDiv(R::kColumns, kOctet) < (1u << 31)), u32, u64>;
    const Matrices& m;
    const u32 matrix;
    const u32 top;
    const u32 left;
    const u32 columns = min(R::kColumns, m.columns - left);
    const u32 across = ceilDiv(columns, kOctet);
    const Item octets = Item(min(R::kRows, m.rows - top)) * across;

    template <u32 kLaneGroup>
    SHUNT_INLINE void quantize() const {
        constexpr u32 kHeld = kAligned ? 64 / Octet<Element>::kBytes : 1;
        const u32 member = threadIdx.x % kLaneGroup;

        // Find the block's amax, keeping as much of it as there are registers for.
        Octet<Element> held[kHeld];
        Amax<Element> amax;
#pragma unroll
        for (u32 i = 0; i < kHeld; ++i) held[i] = load(member + i * kLaneGroup);
#pragma unroll
        for (const Octet<Element>& data : held) amax.add(data);
#pragma unroll(kAligned ? 2 : 1)
        for (Item item = member + kHeld * kLaneGroup; R::kNeedsAmax && item < octets; item += kLaneGroup)
            amax.add(load(item));

        // Write its scale.
        const auto scale = R::scaleFor(R::kNeedsAmax ? amaxOfLaneGroup<kLaneGroup>(amax.value()) : 0, m.givenScale);
        if (member == 0) m.storeScale<R>(matrix, top, left, scale.stored);

            // Encode what was kept, and then the rest.
#pragma unroll
        for (u32 i = 0; i < kHeld; ++i) store(member + i * kLaneGroup, quant::quantize(held[i], scale));
#pragma unroll(kAligned ? 4 : 1)
        for (Item item = member + kHeld * kLaneGroup; item < octets; item += kLaneGroup) {
            store(item, quant::quantize(load(item), scale));
        }
    }

    struct Place {
        u64 index;
        int count;
    };

    SHUNT_INLINE Place placeOf(Item item) const {
        const u32 row = R::kRows == 1 ? 0 : R::kColumns <= kOctet ? item : item / across;
        const u32 column = (item - Item(row) * across) * kOctet;
        return {m.indexOf(matrix, top + row, left + column),
                item < octets ? int(min(columns - column, lesserOf(R::kColumns, kOctet))) : 0};
    }

    SHUNT_INLINE Octet<Element> load(Item item) const {
        const Place place = placeOf(item);
        return Octet<Element>::template load<kAligned, Reuse::kSoon>(place.count,
                                                                     m.values + place.index * Element::kBytes);
    }

    SHUNT_INLINE void store(Item item, const Octet<typename R::Payload>& payload) const {
        const Place place = placeOf(item);
        payload.template store<kAligned, Reuse::kSoon>(place.count, m.payloadAt<typename R::Payload>(place.index));
    }
};

// A thread block waits for all of a long row, so as many share an SM as there are registers for.
template <typename Element, typename R, u32 kLaneGroup>
constexpr u32 kLaneGroupsPerSm =
    __CUDA_ARCH__ >= 900 && R::kRows == 1 && Element::kBytes == 2 && kLaneGroup == kThreads ? 4 : 2;

template <typename Element, typename R, u32 kLaneGroup>
__global__ void __launch_bounds__(kThreads, kLaneGroupsPerSm<Element, R, kLaneGroup>) quantizeBlocks(const Matrices m) {
    constexpr u32 kLaneGroups = kThreads / kLaneGroup;
    const u32 across = ceilDiv(m.columns, R::kColumns);
    const u32 down = ceilDiv(m.rows, R::kRows);
    const bool aligned = m.isAligned() && (R::kColumns % kOctet == 0 || (R::kColumns > kOctet && across == 1));
    awaitEarlierKernels();
#pragma unroll 1
    for (u64 block = u64(blockIdx.x) * kLaneGroups + threadIdx.x / kLaneGroup; block < u64(m.count) * down * across;
         block += u64(gridDim.x) * kLaneGroups) {
        const u64 band = block / across;
        const u32 matrix = band / down;
        const u32 top = band % down * R::kRows;
        const u32 left = block % across * R::kColumns;
        if (aligned) {
            Block<Element, R, true>{m, matrix, top, left}.template quantize<kLaneGroup>();
        } else {
            Block<Element, R, false>{m, matrix, top, left}.template quantize<kLaneGroup>();
        }
    }
}

} // namespace shunt::quant
