// One warp group's tile of a move whose units are cells. The host half is HostCells.java.
#pragma once

#include "core/prefetch.cuh"
#include "quant/formats.cuh"
#include "reshard/copies.cuh"

namespace shunt::reshard {

// The greatest of each `laneGroup` neighbouring threads' amaxes. The whole warp group must call it.
SHUNT_INLINE float amaxOfLaneGroup(float amax, u32 laneGroup) {
    __shared__ float ofWarp[kWarpGroups * kWarpGroupThreads / kWarpSize];
    if (laneGroup > kWarpSize) {
        const u32 warps = laneGroup / kWarpSize;
        ofWarp[warpIndex()] = quant::amaxAcross<kWarpSize>(amax);
        syncWarpGroup();
        amax = ofWarp[(warpIndex() & (0u - warps)) + (laneIndex() & (warps - 1))];
        syncWarpGroup();
        return quant::amaxAcross<kWarpSize>(amax);
    }
#pragma unroll 1
    for (u32 distance = 1; distance < laneGroup; distance *= 2) {
        amax = quant::greater(amax, __shfl_xor_sync(kWholeWarp, amax, distance));
    }
    return amax;
}

// Where a cell is in each array, and where its scale is on the wire.
struct Site {
    u8* at[kArrays];
    u8* wireScale;

    static SHUNT_INLINE Site of(const Tile& tile, u32 unit) {
        const Move& move = tile.move;
        u32 units[1] = {tile.segment.first + unit};
        u64 offsets[1][kArrays] = {};
        locate(tile.a, move, units, offsets);
        const u32 elements = move.rows * move.columns;
        Site site;
        site.wireScale = tile.segment.wire + roundUp(tile.segment.count * elements, 4) + unit * move.scaleBytes;
#pragma unroll
        for (u32 array = 0; array < kArrays; ++array) {
            u8* onWire = array == kScales ? site.wireScale : tile.segment.wire + unit * elements;
            site.at[array] = move.bases[array] != nullptr ? move.bases[array] + offsets[0][array] : onWire;
        }
        return site;
    }
};

// One thread's view of a cell, which it shares with its lane group. An access is `kWidth` elements of a row.
template <typename Element, u32 kWidth>
struct Cell {
    static constexpr bool kAligned = kWidth == kOctet;
    const Move& move;
    const Site& site;
    bool present; // false for a lane group that has no cell

    SHUNT_INLINE void run() const {
        switch (move.kind) {
            case kAmax:
                return raiseAmax();
            case kQuantize:
                return quantize();
            case kPlace:
                return place();
            default:
                return dequantize();
        }
    }

private:
    SHUNT_INLINE u32 member() const { return indexInWarpGroup() & (move.laneGroup - 1); }

    SHUNT_INLINE bool leads() const { return present && member() == 0; }

    template <typename Type>
    using Batch = Octet<Type>[Type::kBits < 32 ? 4 : 2];

    // Some of this thread's accesses, evenly spaced: down a column of the cell, or along it if it is a single row.
    struct Run {
        u8* first[2]; // in kFrom and kTo
        u64 steps[2];
        int count;

        template <Reuse kReuse, typename Type, u32 kCount>
        SHUNT_INLINE void load(Octet<Type> (&batch)[kCount]) const {
#pragma unroll
            for (int i = 0; i < kCount; ++i) {
                batch[i] = Octet<Type>::template load<kAligned, kReuse>(i < count ? kWidth : 0,
                                                                        first[kFrom] + i * steps[kFrom]);
            }
        }

        template <typename Type, u32 kCount, typename Convert>
        SHUNT_INLINE void store(const Octet<Type> (&batch)[kCount], Convert convert) const {
#pragma unroll
            for (int i = 0; i < kCount && i < count; ++i) {
                convert(batch[i]).template store<kAligned, Reuse::kNone>(kWidth, first[kTo] + i * steps[kTo]);
            }
        }

        SHUNT_INLINE void skip(u32 accesses) {
            count -= accesses;
            first[kFrom] += accesses * steps[kFrom];
            first[kTo] += accesses * steps[kTo];
        }
    };

    SHUNT_INLINE u32 firstColumn() const {
        return (member() & (move.lanesAcross - 1)) * kWidth;
    }

    SHUNT_INLINE Run runFrom(u32 column) const {
        const u32 shift = __ffs(move.lanesAcross) - 1;
        const u32 row = member() >> shift;
        const bool along = move.rows == 1;
        const u32 left = along ? (move.columns - column) / kWidth : move.rows - row;
        const u32 sharing = along ? move.laneGroup : move.laneGroup >> shift;
        Run run;
        run.count = present ? (left + sharing - 1) >> (__ffs(sharing) - 1) : 0;
#pragma unroll
        for (u32 array = kFrom; array <= kTo; ++array) {
            run.first[array] = site.at[array] + row * move.rowStrides[array] + column * move.columnStrides[array];
            run.steps[array] = sharing * (along ? kWidth * move.columnStrides[array] : move.rowStrides[array]);
        }
        return run;
    }

    // Calls `action(run, batch)` for all of this thread's part of the cell. Accesses past the run's end are zero.
    template <typename Type, Reuse kReuse, typename Action>
    SHUNT_INLINE void forEachBatch(Action action) const {
#pragma unroll 1
        for (u32 column = firstColumn(); column < move.columns;
             column += move.rows == 1 ? move.columns : move.lanesAcross * kWidth) {
            Batch<Type> batch;
#pragma unroll 1
            for (Run run = runFrom(column); run.count > 0; run.skip(sizeof(batch) / sizeof(*batch))) {
                run.template load<kReuse>(batch);
                action(run, batch);
            }
        }
    }

    template <typename Type, typename Convert>
    SHUNT_INLINE void convertAll(Convert convert) const {
        forEachBatch<Type, Reuse::kNone>([&](const Run& run, const Batch<Type>& batch) { run.store(batch, convert); });
    }

    // The whole warp group must call it.
    SHUNT_INLINE float measure() const {
        quant::Amax<Element> amax;
        forEachBatch<Element, Reuse::kSoon>([&](const Run&, const Batch<Element>& batch) {
#pragma unroll
            for (const Octet<Element>& data : batch) amax.add(data);
        });
        return amaxOfLaneGroup(amax.value(), move.laneGroup);
    }

    SHUNT_INLINE u32 loadScale(const u8* address) const {
        return move.scaleBytes == 4 ? Vector<4>::loadIf(present, address).words[0]
                                    : Vector<1>::loadIf(present, address).words[0];
    }

    // The cells of one block all write the same.
    SHUNT_INLINE void storeScale(u32 stored) const {
#pragma unroll 1
        for (u32 copy = member(); present && copy < move.scaleCopies; copy += move.laneGroup) {
            u8* address = site.at[kScales] + copy * 4;
            move.scaleBytes == 4 ? Vector<4>{stored}.store(address) : Vector<1>{stored}.store(address);
        }
    }

    SHUNT_INLINE void raiseAmax() const {
        const float amax = measure();
        if (leads()) atomicMax(reinterpret_cast<u32*>(site.at[kAmaxes]), __float_as_uint(amax));
    }

    // Stores the scale of a block, and returns what converts its values.
    SHUNT_INLINE auto quantizerFor(float amax) const {
        const auto scale = move.scaleBytes == 1 ? quant::BlockFormat<1, 1, E8m0, true>::scaleFor(amax)
                           : move.powerOfTwo    ? quant::BlockFormat<1, 1, Fp32, true>::scaleFor(amax)
                                                : quant::BlockFormat<1, 1, Fp32, false>::scaleFor(amax);
        storeScale(scale.stored);
        return [=](const Octet<Element>& data) { return quant::quantize(data, scale); };
    }

    // A block that fits in its lane group's registers is read only once.
    SHUNT_INLINE void quantize() const {
        constexpr u32 kHeld = 128 / Octet<Element>::kBytes;
        const bool agreed = move.bases[kAmaxes] != nullptr;
        const bool oneRun = move.rows == 1 || move.columns == move.lanesAcross * kWidth;
        if (!kAligned || agreed || !oneRun || move.rows * move.columns > move.laneGroup * kHeld * kWidth) {
            return convertAll<Element>(quantizerFor(
                agreed ? __uint_as_float(Vector<4>::loadIf(present, site.at[kAmaxes]).words[0]) : measure()));
        }
        Octet<Element> held[kHeld];
        runFrom(firstColumn()).template load<Reuse::kSoon>(held);
        quant::Amax<Element> amax;
#pragma unroll
        for (const Octet<Element>& data : held) amax.add(data);
        const auto quantizer = quantizerFor(amaxOfLaneGroup(amax.value(), move.laneGroup));
        runFrom(firstColumn()).store(held, quantizer);
    }

    SHUNT_INLINE void place() const {
        storeScale(loadScale(site.wireScale));
        convertAll<E4m3>([](const Octet<E4m3>& data) { return data; });
    }

    SHUNT_INLINE void dequantize() const {
        const u32 stored = loadScale(site.at[kScales]);
        const float scale = move.scaleBytes == 4 ? quant::valueOf<Fp32>(stored) : quant::valueOf<E8m0>(stored);
        convertAll<E4m3>([&](const Octet<E4m3>& data) {
            Floats values;
            data.unpack(values);
#pragma unroll
            for (float& value : values) value = quant::dequantize<Element>(value, scale);
            return Octet<Element>::of(values);
        });
    }
};

// The next cells of a tile, which a warp group has found a thread each, so that their lane groups need not. Lives in
// shared memory, with all that the warp group must remember: a cell takes every register.
struct Worklist {
    Move move;
    Site sites[kWarpGroupThreads];
    const Segment* segment;
    u32 first;
    u32 end;

    // `kTypes` has a bit for each type that the plan's cells have. Each takes a second to compile.
    template <u32 kTypes>
    SHUNT_INLINE void run(const Tile& tile) {
        if (indexInWarpGroup() == 0) move = tile.move, segment = &tile.segment, first = tile.first, end = tile.end;
#pragma unroll 1
        while (true) {
            syncWarpGroup();
            const u32 unit = first + indexInWarpGroup();
            if (unit < end) sites[indexInWarpGroup()] = Site::of({tile.a, move, *segment}, unit);
            syncWarpGroup();
            moveCells<kTypes>();
            if (uniform(end - first) <= kWarpGroupThreads) return;
            syncWarpGroup();
            if (indexInWarpGroup() == 0) first += kWarpGroupThreads;
        }
    }

private:
    template <u32 kTypes>
    SHUNT_INLINE void moveCells() const {
        if constexpr (kTypes >> kBf16 & 1) {
            if (move.type == kBf16) return moveCellsOf<Bf16>();
        }
        if constexpr (kTypes >> kFp16 & 1) {
            if (move.type == kFp16) return moveCellsOf<Fp16>();
        }
        if constexpr (kTypes >> kFp32 & 1) {
            if (move.type == kFp32) return moveCellsOf<Fp32>();
        }
    }

    template <typename Element>
    SHUNT_INLINE void moveCellsOf() const {
        if (move.width != kOctet) return moveCellsOf<Element, 1>();
        moveCellsOf<Element, kOctet>();
    }

    template <typename Element, u32 kWidth>
    SHUNT_INLINE void moveCellsOf() const {
        const u32 shift = __ffs(move.laneGroup) - 1;
#pragma unroll 1
        for (u32 base = 0; base < min(kWarpGroupThreads, end - first); base += kWarpGroupThreads >> shift) {
            const u32 index = base + (indexInWarpGroup() >> shift);
            Cell<Element, kWidth>{move, sites[index], index < end - first}.run();
        }
    }
};

using Mx = quant::BlockFormat<1, 32, E8m0, true>;

// These blocks are so small that a `Cell`'s addressing, and a worklist's barriers, would cost several times their
// arithmetic. Four lanes share four blocks: each lane finds one and makes its scale, and converts an octet of each.
template <typename Element>
SHUNT_INLINE void quantizeMxRows(const Tile& tile) {
    constexpr u32 kLanes = Mx::kColumns / kOctet;
    const u32 member = laneIndex() % kLanes;
    u32 base = uniform(tile.first + indexInWarpGroup() / kWarpSize * kWarpSize);
    const auto unitOf = [&](u32 block) { return base + block * (kWarpSize / kLanes) + laneIndex() / kLanes; };
    Site next = Site::of(tile, min(unitOf(member), tile.end - 1));
#pragma unroll 1
    for (; base < uniform(tile.end); base += kWarpGroupThreads) {
        const Site site = next;
        const auto addressOf = [&](u32 array, u32 block) {
            return reinterpret_cast<u8*>(__shfl_sync(kWholeWarp, u64(site.at[array]), block, kLanes));
        };
        Octet<Element> data[kLanes];
#pragma unroll
        for (u32 i = 0; i < kLanes; ++i)
            data[i] = Octet<Element>::template load<true, Reuse::kUnsaid>(
                kOctet, addressOf(kFrom, i) + member * Octet<Element>::kBytes);

        // While those come, find the next blocks and start them on their way.
        if (base + kWarpGroupThreads < uniform(tile.end)) {
            next = Site::of(tile, min(unitOf(member) + kWarpGroupThreads, tile.end - 1));
            prefetchToL2(next.at[kFrom]);
        }

        float amax = 0;
#pragma unroll
        for (u32 i = 0; i < kLanes; ++i) {
            const float ofBlock = quant::amaxAcross<kLanes>(quant::amaxOf(data[i]));
            amax = i == member ? ofBlock : amax;
        }
        const quant::BlockScale scale = Mx::scaleFor(amax);
        if (unitOf(member) < tile.end) Vector<1>{scale.stored}.store(site.at[kScales]);
#pragma unroll
        for (u32 i = 0; i < kLanes; ++i) {
            const quant::BlockScale theirs = {__shfl_sync(kWholeWarp, scale.multiplier, i, kLanes)};
            quant::quantize(data[i], theirs)
                .template store<true, Reuse::kNone>(unitOf(i) < tile.end ? kOctet : 0,
                                                    addressOf(kTo, i) + member * kOctet);
        }
    }
}

template <u32 kTypes>
SHUNT_INLINE void moveCells(const Tile& tile) {
    const Move& move = tile.move;
    if constexpr (__CUDA_ARCH__ >= 900 && (kTypes >> kBf16 & 1)) { // earlier GPUs have no register for the choice
        if (uniform(move.kind == kQuantize && move.type == kBf16 && move.width == kOctet && move.rows == 1 &&
                    move.columns == Mx::kColumns && move.scaleBytes == 1 && move.scaleCopies == 1 &&
                    move.bases[kAmaxes] == nullptr))
            return quantizeMxRows<Bf16>(tile);
    }
    __shared__ Worklist lists[kWarpGroups];
    withAddressKept(lists[warpGroupIndex()]).run<kTypes>(tile);
}

} // namespace shunt::reshard
