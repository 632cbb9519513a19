// Quantizes any matrices in any blocks. A team of threads reads a block for its peak, and again, from cache, to encode.
#pragma once

#include "quant/matrices.cuh"

namespace shunt::quant {

// A team is one thread, a warp or the thread block.
template <u32 kTeam>
SHUNT_INLINE float peakOfTeam(float peak) {
    peak = peakAcross<lesserOf(kTeam, kWarpSize)>(peak);
    if constexpr (kTeam == kThreads) {
        __shared__ float ofWarps[kThreads / kWarpSize];
        __syncthreads(); // the last block's have been read
        ofWarps[threadIdx.x / kWarpSize] = peak;
        __syncthreads();
        peak = peakAcross<kWarpSize>(ofWarps[threadIdx.x % (kThreads / kWarpSize)]);
    }
    return peak;
}

// Calls `action(values, count, index)` for this thread's octets of a block.
template <typename Element, typename R, u32 kTeam, bool kAligned, typename Action>
SHUNT_INLINE void forEachOctet(const Matrices& m, u32 matrix, u32 top, u32 left, Action action) {
    const u32 rows = min(R::kRows, m.rows - top);
    const u32 columns = min(R::kColumns, m.columns - left);
    const u32 octets = ceilDiv(columns, kOctet);
#pragma unroll(kAligned ? 4 : 1)
    for (u64 item = threadIdx.x % kTeam; item < u64(rows) * octets; item += kTeam) {
        const u32 row = R::kRows == 1 ? 0 : R::kColumns <= kOctet ? item : item / octets;
        const u32 column = (item - u64(row) * octets) * kOctet;
        const u64 index = m.indexOf(matrix, top + row, left + column);
        const int count = min(columns - column, lesserOf(R::kColumns, kOctet));
        Floats values;
        Octet<Element>::template load<kAligned, Reuse::kSoon>(count, m.values + index * Element::kBytes).unpack(values);
        action(values, count, index);
    }
}

template <typename Element, typename R, u32 kTeam, bool kAligned>
SHUNT_INLINE void quantizeBlock(const Matrices& m, u32 matrix, u32 top, u32 left) {
    float peak = 0;
    forEachOctet<Element, R, kTeam, kAligned>(
        m, matrix, top, left, [&](const Floats& values, int, u64) { peak = greater(peak, peakOf(values)); });
    const BlockScale scale = R::scaleFor(peakOfTeam<kTeam>(peak));
    if (threadIdx.x % kTeam == 0) Vector<R::kScaleBytes>{scale.stored}.store(m.scaleOf<R>(matrix, top, left));
    forEachOctet<Element, R, kTeam, kAligned>(m, matrix, top, left, [&](const Floats& values, int count, u64 index) {
        quantize(values, scale.multiplier).template store<kAligned, Reuse::kNone>(count, m.payload + index);
    });
}

// A thread block waits twice for a long row, so as many share an SM as there are registers for.
template <typename Element, typename R, u32 kTeam>
constexpr u32 kTeamsPerSm = __CUDA_ARCH__ >= 900 && R::kRows == 1 && Element::kBytes == 2 && kTeam == kThreads ? 8 : 2;

template <typename Element, typename R, u32 kTeam>
__global__ void __launch_bounds__(kThreads, kTeamsPerSm<Element, R, kTeam>) quantizeBlocks(const Matrices m) {
    constexpr u32 kTeams = kThreads / kTeam;
    const u32 across = ceilDiv(m.columns, R::kColumns);
    const u32 down = ceilDiv(m.rows, R::kRows);
    const bool aligned = m.isAligned() && (R::kColumns % kOctet == 0 || (R::kColumns > kOctet && across == 1));
    awaitEarlierKernels();
#pragma unroll 1
    for (u64 block = u64(blockIdx.x) * kTeams + threadIdx.x / kTeam; block < u64(m.count) * down * across;
         block += u64(gridDim.x) * kTeams) {
        const u64 band = block / across;
        const u32 matrix = band / down;
        const u32 top = band % down * R::kRows;
        const u32 left = block % across * R::kColumns;
        if (aligned) {
            quantizeBlock<Element, R, kTeam, true>(m, matrix, top, left);
        } else {
            quantizeBlock<Element, R, kTeam, false>(m, matrix, top, left);
        }
    }
}

} // namespace shunt::quant
