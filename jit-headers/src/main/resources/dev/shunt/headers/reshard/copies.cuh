// One warp group's tile of a move whose units are runs of elements. The host half is HostCopies.java.
// A unit is copied, cast, or raises an amax. Either end may be a strided tensor, or the wire, where units lie end to
// end.
#pragma once

#include "core/block.cuh"
#include "core/floats.cuh"
#include "core/octet.cuh"
#include "reshard/program.cuh"

namespace shunt::reshard {

// Units [first, end) of a segment, counted from its own first.
struct Tile {
    const Arguments& a;
    const Move& move;
    const Segment& segment;
    u32 first;
    u32 end;
};

// Finds a tile's units in kFrom and kTo, through the tables.
template <u32 kWireBytes>
struct AnyGrid {
    const Tile& tile;

    template <u32 kCount>
    SHUNT_INLINE void find(u32 base, u8* (&addresses)[kCount][2]) const {
        u32 units[kCount];
        u64 offsets[kCount][2] = {};
#pragma unroll
        for (u32 i = 0; i < kCount; ++i) units[i] = tile.segment.first + base + i * kWarpGroupThreads;
        locate(tile.a, tile.move, units, offsets);
#pragma unroll
        for (u32 i = 0; i < kCount; ++i) {
#pragma unroll
            for (u32 array = kFrom; array <= kTo; ++array) {
                u8* start = tile.move.bases[array];
                addresses[i][array] = start != nullptr
                                          ? start + offsets[i][array]
                                          : tile.segment.wire + u64(base + i * kWarpGroupThreads) * kWireBytes;
            }
        }
    }
};

// The same for one or two axes, which is what most moves have. It keeps all in registers, since reading the tables
// between the loads costs a third of what an SM can move.
template <u32 kWireBytes>
struct FlatGrid {
    u8* origins[2];
    u64 columnSteps[2];
    u64 rowSteps[2];
    u32 columns;
    u32 first;

    SHUNT_INLINE explicit FlatGrid(const Tile& tile) : first(tile.segment.first) {
        const Axis* axes = tile.a.axes + tile.move.firstAxis;
        columns = axes[0].extent;
#pragma unroll
        for (u32 array = kFrom; array <= kTo; ++array) {
            const bool onWire = tile.move.bases[array] == nullptr;
            origins[array] = onWire ? tile.segment.wire - u64(first) * kWireBytes : tile.move.bases[array];
            columnSteps[array] = onWire ? kWireBytes : axes[0].strides[array];
            rowSteps[array] = onWire ? u64(columns) * kWireBytes : axes[tile.move.axes - 1].strides[array];
        }
    }

    template <u32 kCount>
    SHUNT_INLINE void find(u32 base, u8* (&addresses)[kCount][2]) const {
#pragma unroll
        for (u32 i = 0; i < kCount; ++i) {
            const u32 unit = first + base + i * kWarpGroupThreads;
            const u32 row = unit / columns;
#pragma unroll
            for (u32 array = kFrom; array <= kTo; ++array) {
                addresses[i][array] =
                    origins[array] + row * rowSteps[array] + (unit - row * columns) * columnSteps[array];
            }
        }
    }
};

// `Unit` says how many bytes one takes on the wire, and how to load and store it.
template <typename Unit, u32 kInFlight, template <u32> typename Grid = AnyGrid>
SHUNT_INLINE void moveRuns(const Tile& tile) {
    const Grid<Unit::kWireBytes> grid{tile};
#pragma unroll 1
    for (u32 base = tile.first + indexInWarpGroup(); base < tile.end; base += kInFlight * kWarpGroupThreads) {
        // Find both ends of several units.
        u8* addresses[kInFlight][2];
        grid.find(base, addresses);

        // Load them all before storing any, so that the loads overlap.
        Unit data[kInFlight];
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) data[i].load(base + i * kWarpGroupThreads < tile.end, addresses[i][kFrom]);
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) {
            if (base + i * kWarpGroupThreads < tile.end) data[i].store(addresses[i][kTo]);
        }
    }
}

template <u32 kBytes>
struct Copied {
    static constexpr u32 kWireBytes = kBytes;
    Vector<kBytes> data;

    SHUNT_INLINE void load(bool present, const u8* address) { data = Vector<kBytes>::loadIf(present, address); }

    SHUNT_INLINE void store(u8* address) const { data.store(address); }
};

struct Raised : Copied<4> {
    SHUNT_INLINE void store(u8* address) const { atomicMax(reinterpret_cast<u32*>(address), data.words[0]); }
};

template <typename To, u32 kWidth>
struct Cast {
    static constexpr u32 kWireBytes = kWidth * To::kBytes;
    Octet<Fp32> data;

    SHUNT_INLINE void load(bool present, const u8* address) {
        data = Octet<Fp32>::load<kWidth == kOctet, Reuse::kSoon>(present ? kWidth : 0, address);
    }

    SHUNT_INLINE void store(u8* address) const {
        Floats values;
        data.unpack(values);
        Octet<To>::of(values).template store<kWidth == kOctet, Reuse::kSoon>(kWidth, address);
    }
};

template <typename To>
SHUNT_INLINE void castRuns(const Tile& tile) {
    tile.move.width == kOctet ? moveRuns<Cast<To, kOctet>, 2>(tile) : moveRuns<Cast<To, 1>, 2>(tile);
}

SHUNT_INLINE void moveRuns(const Tile& tile) {
    if (tile.move.kind == kMax) return moveRuns<Raised, 1>(tile);
    if (tile.move.kind == kCast) return tile.move.type == kBf16 ? castRuns<Bf16>(tile) : castRuns<Fp16>(tile);
    switch (tile.move.width) {
        case 16:
            if (tile.move.axes == 1 || tile.move.axes == 2) return moveRuns<Copied<16>, 4, FlatGrid>(tile);
            return moveRuns<Copied<16>, 4>(tile);
        case 8:
            return moveRuns<Copied<8>, 4>(tile);
        case 4:
            return moveRuns<Copied<4>, 4>(tile);
        case 2:
            return moveRuns<Copied<2>, 4>(tile);
        default:
            return moveRuns<Copied<1>, 4>(tile);
    }
}

} // namespace shunt::reshard
