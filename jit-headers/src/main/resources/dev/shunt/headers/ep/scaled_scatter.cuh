// A scatter of rows that have scales: the caller's, or those that it makes by quantizing tokens as it reads them.
#pragma once

#include "ep/row_amaxes.cuh"
#include "ep/row_scales.cuh"
#include "ep/scatter.cuh"

namespace shunt::ep {

template <typename S>
struct ScaledScatter : Scatter<S> {
    Source<S> sources[S::kTileRows];
    u64 scales[S::kTileRows][S::kTopK]; // of each copy: an address, and the bit `kInOutput`
    u32 amaxes[S::kTileRows];

    SHUNT_INLINE void describe(bool present, const Source<S>& source, const Destination<S>& destination) {
        using E = Entry<S>;
        const auto wanted = E::where(destination.exists);
        Scatter<S>::describe(present, {source.scales != nullptr ? source.row : nullptr}, destination);
        if (destination.exists)
            scales[E::row()][E::countEarlier(wanted)] =
                u64(destination.scales) | (destination.inOutput ? kInOutput : 0);
        if (present && E::k() == 0) sources[E::row()] = wanted != 0 ? source : Source<S>{};
        if (S::kMeasuresRows && present && E::k() == 0) amaxes[E::row()] = 0;
    }

    template <Reuse kRead, Reuse kWritten, u32 kInFlight = 4>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned, const RowArguments& tensors) {
        if constexpr (S::kQuantizes) {
            if (anyRow(tile, [&](u32 row) { return tokenAt(row) != nullptr; }))
                quantize<kRead, kWritten>(tile, aligned, tensors);
            if (!anyRow(tile, [&](u32 row) { return sources[row].scales != nullptr; })) return;
        }
        prefetchScales(tile);
        Scatter<S>::template run<kRead, kWritten, kInFlight>(tile, aligned, tensors);
        moveScales(tile, tensors);
    }

    // For one warp.
    static SHUNT_INLINE void clear(const RowArguments& tensors, u32 slot) {
        Scatter<S>::clear(tensors, slot);
        const Run ofRow(tensors.scalesOf<S>(slot), true, tensors.outputScales);
#pragma unroll 1
        for (u32 word = laneIndex(); word < Run::kWords; word += kWarpSize) ofRow.storeWord(word, 0);
    }

private:
    using Scatter<S>::anyRow;
    using Run = RowScales<S>;
    static constexpr u64 kInOutput = 1ull << 63;

    // Its first is null if the copy wants none.
    SHUNT_INLINE Run scalesOfCopy(const RowArguments& tensors, u32 row, u32 copy) const {
        const u64 described = scales[row][copy];
        return Run(reinterpret_cast<u8*>(described & ~kInOutput), described & kInOutput, tensors.outputScales);
    }

    // The row, if it is still to be quantized.
    SHUNT_INLINE const u8* tokenAt(u32 row) const {
        return sources[row].scales == nullptr ? sources[row].row : nullptr;
    }

    // They come while the payload moves.
    SHUNT_INLINE void prefetchScales(const Span<S>& tile) const {
        constexpr u32 kSectors = ceilDiv(S::kScales * S::kScaleBytes, kSectorBytes);
        const u32 row = threadIdx.x / kSectors;
        if (row < tile.rows() && sources[row].scales != nullptr) {
            prefetchToL2(sources[row].scales + threadIdx.x % kSectors * kSectorBytes);
        }
    }

    // Each row has as many neighbouring workers as can be spared. Where rows have been delivered, nothing else hides
    // the latency, so each reads several words together.
    SHUNT_INLINE void moveScales(const Span<S>& tile, const RowArguments& tensors) const {
        constexpr u32 kInFlight = __CUDA_ARCH__ < 900 ? 1 : Run::kPerWord == 1 ? 7 : 4;
        const u32 shift = 31 - __clz(kWorkers / max(tile.rows(), 1));
        const u32 row = threadIdx.x >> shift;
        if (row >= tile.rows() || sources[row].scales == nullptr) return;
        const auto moves = [&](u32 word) {
            const u32 byte = row * S::kRowBytes + word * Run::kPerWord * S::kScaleSpacing;
            return word < Run::kWords && byte >= tile.headBytes && byte < tile.endByte();
        };
#pragma unroll 1
        for (u32 first = threadIdx.x - (row << shift); first < Run::kWords; first += kInFlight << shift) {
            const Run from(sources[row], tensors);
            u32 bits[kInFlight];
#pragma unroll
            for (u32 i = 0, word = first; i < kInFlight; ++i, word += 1 << shift)
                bits[i] = moves(word) ? from.loadWord(word) : 0;
#pragma unroll 1
            for (u32 copy = 0; copy < this->fanOut[row]; ++copy) {
                const Run to = scalesOfCopy(tensors, row, copy);
#pragma unroll
                for (u32 i = 0, word = first; i < kInFlight; ++i, word += 1 << shift) {
                    if (to.first != nullptr && moves(word)) to.storeWord(word, bits[i]);
                }
            }
        }
    }

    // Rows are taken as padded to whole blocks, so that the lanes of a block are never parted.
    template <Reuse kRead, Reuse kWritten>
    SHUNT_INLINE void quantize(const Span<S>& tile, bool aligned, const RowArguments& tensors) {
        constexpr u32 kPitch = roundUp(S::kHidden, S::kScalesRows ? kOctet : S::Blocks::kColumns);
        const auto quantizeFrom = [&](u32 first, u32 end) {
            if (aligned && S::kHidden % kOctet == 0) {
                quantize<kPitch, true, (__CUDA_ARCH__ >= 900 ? 64 : 48) / Octet<typename S::Element>::kBytes, kRead,
                         kWritten>(first, end, tensors);
            } else {
                quantize<kPitch, false, 1, kRead, kWritten>(first, end, tensors);
            }
        };
        const u32 begin = tile.headBytes * 8 / S::Payload::kBits;
        const u32 end = tile.template endElement<kPitch, S::Payload::kBits>();
        if constexpr (!S::kMeasuresRows) {
            quantizeFrom(begin, end);
        } else {
            // A few rows at a time, so that they are still in L2 when they are read again, and the next are on their
            // way.
            constexpr u32 kRows = lesserOf(ceilDiv(96 * 1024, S::kInputBytes), S::kTileRows);
#pragma unroll 1
            for (u32 row = 0; row * kPitch < end; row += kRows) {
                const u32 left = ceilDiv(end, kPitch) - row;
                measureRows<S>(amaxes + row, min(left, kRows), [&](u32 index) { return tokenAt(row + index); });
                if (const u32 next = kRows + threadIdx.x; next < min(left, 2 * kRows) && tokenAt(row + next) != nullptr)
                    prefetchToL2(tokenAt(row + next), S::kInputBytes);
                syncWorkers();
                quantizeFrom(max(begin, row * kPitch), min(end, (row + kRows) * kPitch));
            }
        }
    }

    // From one element of the tile to another.
    template <u32 kPitch, bool kAligned, u32 kInFlight, Reuse kRead, Reuse kWritten>
    SHUNT_INLINE void quantize(u32 begin, u32 end, const RowArguments& tensors) const {
        using Element = typename S::Element;
        constexpr u32 kBlock = lesserOf(S::Blocks::kColumns, kPitch);
        constexpr u32 kStride = kWorkers * kOctet;
        const u32 own = laneIndex() * kOctet;
#pragma unroll 1
        for (u32 first = begin + warpIndex() * kWarpSize * kOctet; first < end; first += kInFlight * kStride) {
            Octet<Element> data[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * kStride + own;
                const u8* token = tokenAt(min(at, end - 1) / kPitch);
                const int count = at < end && token != nullptr ? S::kHidden - at % kPitch : 0;
                data[i] = Octet<Element>::template load<kAligned, kRead>(count, token + at % kPitch * Element::kBytes);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight && first + i * kStride < end; ++i) {
                const u32 at = first + i * kStride + own;
                const u32 row = min(at, end - 1) / kPitch;
                const u32 column = at % kPitch;
                const auto scale =
                    S::scaleFor(data[i], S::kMeasuresRows ? __uint_as_float(amaxes[row]) : 0, tensors.givenScale);
                const auto payload = quant::quantize(data[i], scale);
                const u32 copies = at < end && tokenAt(row) != nullptr ? this->fanOut[row] : 0;
#pragma unroll 1
                for (u32 copy = 0; copy < copies; ++copy) {
                    payload.template store<kAligned, kWritten>(S::kHidden - column,
                                                               this->to[row][copy] + column / (8 / S::Payload::kBits));
                }
                // The lanes of a block share out the copies of its scale.
#pragma unroll 1
                for (u32 copy = column % kBlock / kOctet; copy < copies; copy += kBlock / kOctet) {
                    const Run theirs = scalesOfCopy(tensors, row, copy);
                    if (theirs.first != nullptr) theirs.store(column / kBlock, scale.stored);
                }
            }
        }
    }
};

template <typename S>
using ScatterFor = Conditional<S::kScaled, ScaledScatter<S>, Scatter<S>>;

} // namespace shunt::ep
