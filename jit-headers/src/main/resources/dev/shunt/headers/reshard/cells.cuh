// One warp's tile of a move whose units are cells. The host half is HostCells.java.
#pragma once

#include "quant/scaling.cuh"
#include "reshard/copies.cuh"

namespace shunt::reshard {

// One lane's view of a cell, which it shares with its team. An access is `kWidth` elements of a row.
template <typename Element, u32 kWidth>
struct Cell {
    static constexpr bool kAligned = kWidth == kOctet;
    const Move& move;
    u8* at[kArrays];
    u32 accesses; // 0 for a team that has no cell

    SHUNT_INLINE Cell(const Tile& tile, u32 unit) : move(tile.move) {
        u32 units[1] = {tile.segment.first + unit};
        u64 offsets[1][kArrays] = {};
        locate(tile.a, move, units, offsets);
        const u32 elements = move.rows * move.columns;
#pragma unroll
        for (u32 array = 0; array < kArrays; ++array) at[array] = move.bases[array] + offsets[0][array];
        if (move.bases[kFrom] == nullptr) at[kFrom] = tile.segment.wire + unit * elements;
        if (move.bases[kTo] == nullptr) at[kTo] = tile.segment.wire + unit * elements;
        if (move.bases[kScales] == nullptr) at[kScales] = wireScale(tile, unit);
        accesses = unit < tile.end ? elements / kWidth : 0;
    }

    SHUNT_INLINE void run(const Tile& tile, u32 unit) const {
        switch (move.kind) {
            case kPeak:
                return raisePeak();
            case kQuantize:
                return quantize();
            case kPlace:
                return place(wireScale(tile, unit));
            default:
                return dequantize();
        }
    }

private:
    SHUNT_INLINE u8* wireScale(const Tile& tile, u32 unit) const {
        return tile.segment.wire + roundUp(tile.segment.count * move.rows * move.columns, 4) + unit * move.scaleBytes;
    }

    SHUNT_INLINE u32 member() const {
        return laneIndex() & (move.team - 1);
    }

    SHUNT_INLINE bool leads() const {
        return accesses != 0 && member() == 0;
    }

    SHUNT_INLINE u8* address(Array array, u32 access) const {
        const u32 row = access * kWidth / move.columns;
        const u32 column = access * kWidth - row * move.columns;
        return at[array] + row * move.rowStrides[array] + column * move.columnStrides[array];
    }

    template <typename Type>
    SHUNT_INLINE Octet<Type> load(u32 access) const {
        return Octet<Type>::template load<kAligned, Reuse::kSoon>(access < accesses ? kWidth : 0,
                                                                  address(kFrom, access));
    }

    template <typename Type>
    SHUNT_INLINE void store(u32 access, const Octet<Type>& data) const {
        data.template store<kAligned, Reuse::kSoon>(access < accesses ? kWidth : 0, address(kTo, access));
    }

    // Calls `action(access, data)` for this lane's part of the cell, and perhaps for one access past it.
    template <typename Type, typename Action>
    SHUNT_INLINE void forEachAccess(Action action) const {
#pragma unroll 1
        for (u32 access = member(); access < accesses; access += 2 * move.team) {
            const Octet<Type> first = load<Type>(access);
            const Octet<Type> second = load<Type>(access + move.team);
            action(access, first);
            action(access + move.team, second);
        }
    }

    // The whole warp must call it.
    SHUNT_INLINE float measure() const {
        float peak = 0;
        forEachAccess<Element>([&](u32, const Octet<Element>& data) {
            Floats values;
            data.unpack(values);
            peak = quant::greater(peak, quant::peakOf(values));
        });
#pragma unroll 1
        for (u32 distance = 1; distance < move.team; distance *= 2) {
            peak = quant::greater(peak, __shfl_xor_sync(kWholeWarp, peak, distance));
        }
        return peak;
    }

    SHUNT_INLINE u32 loadScale(const u8* address) const {
        return move.scaleBytes == 4 ? Vector<4>::loadIf(accesses != 0, address).words[0]
                                    : Vector<1>::loadIf(accesses != 0, address).words[0];
    }

    // The cells of one block all write the same.
    SHUNT_INLINE void storeScale(u32 stored) const {
        if (leads()) move.scaleBytes == 4 ? Vector<4>{stored}.store(at[kScales]) : Vector<1>{stored}.store(at[kScales]);
    }

    SHUNT_INLINE void raisePeak() const {
        const float peak = measure();
        if (leads()) atomicMax(reinterpret_cast<u32*>(at[kPeaks]), __float_as_uint(peak));
    }

    SHUNT_INLINE void quantize() const {
        const float peak = move.bases[kPeaks] == nullptr
                               ? measure()
                               : __uint_as_float(Vector<4>::loadIf(accesses != 0, at[kPeaks]).words[0]);
        const auto scale = move.scaleBytes == 1 ? quant::Recipe<1, 1, E8m0, true>::scaleFor(peak)
                           : move.powerOfTwo    ? quant::Recipe<1, 1, Fp32, true>::scaleFor(peak)
                                                : quant::Recipe<1, 1, Fp32, false>::scaleFor(peak);
        storeScale(scale.stored);
        forEachAccess<Element>([&](u32 access, const Octet<Element>& data) {
            Floats values;
            data.unpack(values);
            store(access, quant::quantize(values, scale.multiplier));
        });
    }

    SHUNT_INLINE void place(const u8* scale) const {
        storeScale(loadScale(scale));
        forEachAccess<E4m3>([&](u32 access, const Octet<E4m3>& data) { store(access, data); });
    }

    SHUNT_INLINE void dequantize() const {
        const u32 stored = loadScale(at[kScales]);
        const float scale = move.scaleBytes == 4 ? quant::valueOf<Fp32>(stored) : quant::valueOf<E8m0>(stored);
        forEachAccess<E4m3>([&](u32 access, const Octet<E4m3>& data) {
            Floats values;
            data.unpack(values);
#pragma unroll
            for (float& value : values) value = quant::dequantize<Element>(value, scale);
            store(access, Octet<Element>::of(values));
        });
    }
};

template <typename Element, u32 kWidth>
SHUNT_INLINE void moveCellsOf(const Tile& tile) {
#pragma unroll 1
    for (u32 base = tile.first; base < tile.end; base += kWarpSize / tile.move.team) {
        const u32 unit = base + laneIndex() / tile.move.team;
        Cell<Element, kWidth>(tile, unit).run(tile, unit);
    }
}

template <typename Element>
SHUNT_INLINE void moveCellsOf(const Tile& tile) {
    tile.move.width == kOctet ? moveCellsOf<Element, kOctet>(tile) : moveCellsOf<Element, 1>(tile);
}

SHUNT_INLINE void moveCells(const Tile& tile) {
    switch (tile.move.type) {
        case kBf16:
            return moveCellsOf<Bf16>(tile);
        case kFp16:
            return moveCellsOf<Fp16>(tile);
        default:
            return moveCellsOf<Fp32>(tile);
    }
}

} // namespace shunt::reshard
