// A scatter of rows that have scales: the caller's, or those that it makes by quantizing tokens as it reads them.
#pragma once

#include "ep/scatter.cuh"

namespace shunt::ep {

template <typename S>
struct ScaledScatter : Scatter<S> {
    Source<S> sources[S::kTileRows];
    u8* scalesTo[S::kTileRows][S::kTopK];

    SHUNT_INLINE void describe(bool present, const Source<S>& source, const Destination<S>& destination) {
        using E = Entry<S>;
        const u32 wanted = E::where(destination.row != nullptr);
        Scatter<S>::describe(present, {source.scales != nullptr ? source.row : nullptr}, destination);
        if (destination.row != nullptr) scalesTo[E::row()][E::countEarlier(wanted)] = destination.scales;
        if (present && E::k() == 0) sources[E::row()] = wanted != 0 ? source : Source<S>{};
    }

    template <Reuse kRead, Reuse kWritten, u32 kInFlight = 4>
    SHUNT_INLINE void run(const Span<S>& tile, bool aligned, const Cargo& cargo, bool marked = false) const {
        if constexpr (S::kQuantizes) {
            if (anyRow(tile, [&](u32 row) { return tokenAt(row) != nullptr; })) {
                if (aligned && S::kRowBytes % kOctet == 0) {
                    quantize<true, 48 / Octet<typename S::Element>::kBytes, kRead, kWritten>(tile, cargo, marked);
                } else {
                    quantize<false, 1, kRead, kWritten>(tile, cargo, false);
                }
            }
            if (!anyRow(tile, [&](u32 row) { return sources[row].scales != nullptr; })) return;
        }
        if (anyRow(tile, [&](u32 row) { return this->from[row] != nullptr; })) {
            prefetchScales(tile);
            Scatter<S>::template run<kRead, kWritten, kInFlight>(tile, aligned, cargo, marked);
        }
        forEachScaleWord(tile, [&](u32 row, u32 scale) {
            const Source<S>& source = sources[row];
            if (source.scales == nullptr) return;
            const u32 word = Run{const_cast<u8*>(source.scales), source.scaleStride}.loadWord(scale);
            storeScaleWord<kWritten>(cargo, row, scale, word, marked);
        });
    }

    // Shares out among the workers the 32-bit words of scales that go with a tile's bytes.
    template <typename Action>
    static SHUNT_INLINE void forEachScaleWord(const Span<S>& tile, Action action) {
#pragma unroll 1
        for (u32 index = kWorkers - 1 - threadIdx.x; index < tile.rows() * kRowWords; index += kWorkers) {
            const u32 row = index / kRowWords;
            const u32 scale = index % kRowWords * kPerWord;
            const u32 byte = row * S::kRowBytes + scale * S::kScaleSpacing;
            if (byte >= tile.headBytes && byte < tile.endByte()) action(row, scale);
        }
    }

    // Writes the word that starts at a scale to the row's copies; with `first` and `stride`, to only some of them.
    template <Reuse kWritten>
    SHUNT_INLINE void storeScaleWord(const Cargo& cargo, u32 row, u32 scale, u32 word, bool marked, u32 first = 0,
                                     u32 stride = 1) const {
#pragma unroll 1
        for (u32 copy = first; copy < this->fanOut[row]; copy += stride) {
            const Run scales = scalesOfCopy(cargo, row, copy);
            if (S::kMarks && marked && !this->inOutput[row][copy]) {
                const Vector<4> data = {word};
                announce<S::kWireBytes>(data, scales.at(scale), needsEscape(data));
            } else if (scales.first != nullptr) {
                scales.template storeWord<kWritten>(scale, word);
            }
        }
    }

    // For one warp.
    static SHUNT_INLINE void clear(const Cargo& cargo, u32 slot) {
        Scatter<S>::clear(cargo, slot);
        const Run scales = {Destination<S>::ofSlot(cargo, cargo.output, slot).scales, cargo.outputScales.columnStride};
        for (u32 scale = laneIndex(); scale < S::kScales; scale += kWarpSize) Scale{}.store(scales.at(scale));
    }

private:
    using Scale = Vector<S::kScaleBytes>;
    static constexpr u32 kPerWord = 4 / S::kScaleBytes;
    static constexpr u32 kRowWords = ceilDiv(S::kScales, kPerWord);

    // The scales of one row.
    struct Run {
        u8* first;
        u32 stride;

        SHUNT_INLINE u8* at(u32 scale) const { return first + u64(scale * stride) * S::kScaleBytes; }

        // Whether the word that starts at a scale can be moved whole.
        SHUNT_INLINE bool hasWordAt(u32 scale) const {
            return kPerWord == 1 || (stride == 1 && u64(first) % 4 == 0 && scale + kPerWord <= S::kScales);
        }

        SHUNT_INLINE u32 loadWord(u32 scale) const {
            if (hasWordAt(scale)) return Vector<4>::loadIf(true, at(scale)).words[0];
            u32 word = 0;
#pragma unroll
            for (u32 i = 0; i < kPerWord; ++i) {
                word |= Scale::loadIf(scale + i < S::kScales, at(scale + i)).words[0] << i * 32 / kPerWord;
            }
            return word;
        }

        template <Reuse kWritten>
        SHUNT_INLINE void storeWord(u32 scale, u32 word) const {
            if (hasWordAt(scale)) return Vector<4>{word}.store<kWritten>(at(scale));
#pragma unroll
            for (u32 i = 0; i < kPerWord; ++i) {
                if (scale + i < S::kScales) Scale{word >> i * 32 / kPerWord}.template store<kWritten>(at(scale + i));
            }
        }
    };

    SHUNT_INLINE Run scalesOfCopy(const Cargo& cargo, u32 row, u32 copy) const {
        return {scalesTo[row][copy], this->inOutput[row][copy] ? cargo.outputScales.columnStride : 1};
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

    // For whole warps, whose lanes have neighbouring octets. Only whole words can announce themselves.
    SHUNT_INLINE void announceOctet(const Cargo& cargo, bool present, u32 row, u32 column, const Octet<E4m3>& payload,
                                    u32 scale) const {
        constexpr u32 kBlock = S::Recipe::kColumns;
        constexpr u32 kWordColumns = kPerWord * kBlock;
        u32 word = scale << column / kBlock % kPerWord * 8;
#pragma unroll
        for (u32 columns = kBlock; columns < kWordColumns; columns *= 2) {
            word |= __shfl_xor_sync(kWholeWarp, word, columns / kOctet);
        }
        if (!present) return;
        this->template store<Reuse::kSoon>(Vector<kOctet>{payload.words[0], payload.words[1]}, row, column, true);
        storeScaleWord<Reuse::kSoon>(cargo, row, column / kWordColumns * kPerWord, word, true,
                                     column % kWordColumns / kOctet, kWordColumns / kOctet);
    }

    // Rows are taken as padded to whole blocks, so that the lanes of a block are never parted.
    template <bool kAligned, u32 kInFlight, Reuse kRead, Reuse kWritten>
    SHUNT_INLINE void quantize(const Span<S>& tile, const Cargo& cargo, bool marked) const {
        using Element = typename S::Element;
        constexpr u32 kBlock = S::Recipe::kColumns;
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
                const auto scale = S::Recipe::scaleFor(quant::peakAcross<kBlock / kOctet>(quant::peakOf(values)));
                const auto payload = quant::quantize(values, scale.multiplier);

                const u32 at = first + i * kStride + own;
                const u32 row = min(at, end - 1) / kPitch;
                const u32 column = at % kPitch;
                const u32 copies = at < end && tokenAt(row) != nullptr ? this->fanOut[row] : 0;
                if (S::kMarks && marked) {
                    announceOctet(cargo, copies != 0, row, column, payload, scale.stored);
                    continue;
                }
#pragma unroll 1
                for (u32 copy = 0; copy < copies; ++copy) {
                    payload.template store<kAligned, kWritten>(S::kRowBytes - column, this->to[row][copy] + column);
                }
                // The lanes of a block share out the copies of its scale.
#pragma unroll 1
                for (u32 copy = column % kBlock / kOctet; copy < copies; copy += kBlock / kOctet) {
                    const Run scales = scalesOfCopy(cargo, row, copy);
                    if (scales.first != nullptr) Scale{scale.stored}.store(scales.at(column / kBlock));
                }
            }
        }
    }
};

template <typename S>
using ScatterFor = Conditional<S::kScaled, ScaledScatter<S>, Scatter<S>>;

} // namespace shunt::ep
