// A scatter of rows that have scales: the caller's, or those that it makes by quantizing tokens as it reads them.
#pragma once

#include "ep/row_scales.cuh"
#include "ep/scatter.cuh"

namespace shunt::ep {

template <typename S>
struct ScaledScatter : Scatter<S> {
    Source<S> sources[S::kTileRows];
    u32 firstScales[S::kTileRows][S::kTopK];

    SHUNT_INLINE void describe(bool present, const Source<S>& source, const Destination<S>& destination) {
        using E = Entry<S>;
        const u32 wanted = E::where(destination.exists);
        Scatter<S>::describe(present, {source.scales != nullptr ? source.row : nullptr}, destination);
        if (destination.exists) firstScales[E::row()][E::countEarlier(wanted)] = destination.firstScale;
        if (present && E::k() == 0) sources[E::row()] = wanted != 0 ? source : Source<S>{};
    }

    template <Reuse kRead, Reuse kWritten, u32 kInFlight = 4>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned, const RowArguments& tensors) const {
        if constexpr (S::kQuantizes) {
            if (anyRow(tile, [&](u32 row) { return tokenAt(row) != nullptr; })) {
                if (aligned && S::kRowBytes % kOctet == 0) {
                    quantize<true, 48 / Octet<typename S::Element>::kBytes, kRead, kWritten>(tile, tensors);
                } else {
                    quantize<false, 1, kRead, kWritten>(tile, tensors);
                }
            }
            if (!anyRow(tile, [&](u32 row) { return sources[row].scales != nullptr; })) return;
        }
        prefetchScales(tile);
        Scatter<S>::template run<kRead, kWritten, kInFlight>(tile, aligned, tensors);
        moveScales<kWritten>(tile, tensors);
    }

    // For one warp.
    static SHUNT_INLINE void clear(const RowArguments& tensors, u32 slot) {
        Scatter<S>::clear(tensors, slot);
        const Run scales = Run::ofOutput(tensors, tensors.outputScales.firstOf(slot));
        for (u32 scale = laneIndex(); scale < S::kScales; scale += kWarpSize) Scale{}.store(scales.at(scale));
    }

private:
    using Run = RowScales<S>;
    using Scale = typename Run::Scale;
    static constexpr u32 kPerWord = Run::kPerWord;
    static constexpr u32 kRowWords = Run::kWords;

    SHUNT_INLINE Run scalesOfCopy(const RowArguments& tensors, u32 row, u32 copy) const {
        const u32 first = firstScales[row][copy];
        return first == Destination<S>::kOnWire ? Run{this->to[row][copy] + S::kScalesOffset, 1}
                                                : Run::ofOutput(tensors, first);
    }

    // The row, if it is still to be quantized.
    SHUNT_INLINE const u8* tokenAt(u32 row) const {
        return sources[row].scales == nullptr ? sources[row].row : nullptr;
    }

    template <typename Test>
    static SHUNT_INLINE bool anyRow(const Span<S>& tile, Test test) {
        bool found = false;
#pragma unroll
        for (u32 first = 0; first < S::kTileRows; first += kWarpSize) {
            found |= first + laneIndex() < tile.rows() && test(first + laneIndex());
        }
        return __any_sync(kWholeWarp, found);
    }

    // They come while the payload moves.
    SHUNT_INLINE void prefetchScales(const Span<S>& tile) const {
        constexpr u32 kSectors = ceilDiv(S::kScales * S::kScaleBytes, kSectorBytes);
        const u32 row = threadIdx.x / kSectors;
        if (row < tile.rows() && sources[row].scales != nullptr) {
            prefetchToL2(sources[row].scales + threadIdx.x % kSectors * kSectorBytes);
        }
    }

    template <Reuse kWritten>
    SHUNT_INLINE void moveScales(const Span<S>& tile, const RowArguments& tensors) const {
#pragma unroll 1
        for (u32 index = threadIdx.x; index < tile.rows() * kRowWords; index += kWorkers) {
            const u32 row = index / kRowWords;
            const u32 scale = index % kRowWords * kPerWord;
            const u32 byte = row * S::kRowBytes + scale * S::kScaleSpacing;
            const Source<S>& source = sources[row];
            if (source.scales == nullptr || byte < tile.headBytes || byte >= tile.endByte()) continue;
            const u32 word = Run{const_cast<u8*>(source.scales), source.scaleStride}.loadWord(scale);
#pragma unroll 1
            for (u32 copy = 0; copy < this->fanOut[row]; ++copy) {
                scalesOfCopy(tensors, row, copy).template storeWord<kWritten>(scale, word);
            }
        }
    }

    // Rows are taken as padded to whole blocks, so that the lanes of a block are never parted.
    template <bool kAligned, u32 kInFlight, Reuse kRead, Reuse kWritten>
    SHUNT_INLINE void quantize(const Span<S>& tile, const RowArguments& tensors) const {
        using Element = typename S::Element;
        constexpr u32 kBlock = S::Blocks::kColumns;
        constexpr u32 kPitch = roundUp(S::kRowBytes, kBlock);
        constexpr u32 kStride = kWorkers * kOctet;
        const u32 end = tile.template endElement<kPitch>();
        const u32 own = laneIndex() * kOctet;
#pragma unroll 1
        for (u32 first = tile.headBytes + warpIndex() * kWarpSize * kOctet; first < end; first += kInFlight * kStride) {
            Octet<Element> data[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 at = first + i * kStride + own;
                const u8* token = tokenAt(min(at, end - 1) / kPitch);
                const int count = at < end && token != nullptr ? S::kRowBytes - at % kPitch : 0;
                data[i] = Octet<Element>::template load<kAligned, kRead>(count, token + at % kPitch * Element::kBytes);
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight && first + i * kStride < end; ++i) {
                Floats values;
                data[i].unpack(values);
                const auto scale = S::Blocks::scaleFor(quant::amaxAcross<kBlock / kOctet>(quant::amaxOf(values)));
                const auto payload = quant::quantize(values, scale.multiplier);

                const u32 at = first + i * kStride + own;
                const u32 row = min(at, end - 1) / kPitch;
                const u32 column = at % kPitch;
                const u32 copies = at < end && tokenAt(row) != nullptr ? this->fanOut[row] : 0;
#pragma unroll 1
                for (u32 copy = 0; copy < copies; ++copy) {
                    payload.template store<kAligned, kWritten>(S::kRowBytes - column, this->to[row][copy] + column);
                }
                // The lanes of a block share out the copies of its scale.
#pragma unroll 1
                for (u32 copy = column % kBlock / kOctet; copy < copies; copy += kBlock / kOctet) {
                    Scale{scale.stored}.store(scalesOfCopy(tensors, row, copy).at(column / kBlock));
                }
            }
        }
    }
};

template <typename S>
using ScatterFor = Conditional<S::kScaled, ScaledScatter<S>, Scatter<S>>;

} // namespace shunt::ep
