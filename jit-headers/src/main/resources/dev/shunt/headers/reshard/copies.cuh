// One crew's tile of a move whose units are runs of elements. The host half is HostCopies.java.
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

// `Unit` says how many bytes one takes on the wire, and how to load and store it.
template <typename Unit, u32 kInFlight>
SHUNT_INLINE void moveRuns(const Tile& tile) {
#pragma unroll 1
    for (u32 base = tile.first + indexInCrew(); base < tile.end; base += kInFlight * kCrewThreads) {
        u32 units[kInFlight];
        u64 offsets[kInFlight][2] = {};
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) units[i] = tile.segment.first + base + i * kCrewThreads;
        locate(tile.a, tile.move, units, offsets);
        const auto address = [&](u32 i, Array array) {
            u8* start = tile.move.bases[array];
            return start != nullptr ? start + offsets[i][array]
                                    : tile.segment.wire + u64(base + i * kCrewThreads) * Unit::kWireBytes;
        };

        Unit data[kInFlight];
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) data[i].load(base + i * kCrewThreads < tile.end, address(i, kFrom));
#pragma unroll
        for (u32 i = 0; i < kInFlight; ++i) {
            if (base + i * kCrewThreads < tile.end) data[i].store(address(i, kTo));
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
