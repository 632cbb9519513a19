// What an EP kernel is compiled for. Ranks, experts and tokens are run-time values: one binary serves any number.
#pragma once

#include "core/block.cuh"
#include "core/floats.cuh"

namespace shunt::ep {

constexpr u32 kMaxRanks = 1024;

// Whether a token becomes a row for each of its experts, or one for each rank: rank-major, or flat.
enum class Layout { kExpertMajor, kRankMajor };

template <typename ElementType, u32 kHidden, u32 kTopKValue, Layout kLayout, bool kAnyFarPeer>
struct Shape {
    using Element = ElementType;
    static constexpr u32 kTopK = kTopKValue;
    static constexpr bool kExpertMajor = kLayout == Layout::kExpertMajor;
    static constexpr bool kAnyFar = kAnyFarPeer;
    static constexpr u32 kRowBytes = kHidden * Element::kBytes;

    // The widest access that divides a row. Buffers that are not aligned to it are moved an element at a time.
    static constexpr u32 kVectorBytes = kRowBytes % 16 == 0 ? 16 : kRowBytes & (0u - kRowBytes);

    // A tile is the rows that a block describes at once, with a worker for each top-k entry of each row.
    static constexpr u32 kLanesPerRow = ceilPowerOfTwo(kTopK);
    static constexpr u32 kTileRows = kWorkers / kLanesPerRow < 64 ? kWorkers / kLanesPerRow : 64;

    static SHUNT_INLINE bool isAligned(const void* address) { return u64(address) % kVectorBytes == 0; }
};

} // namespace shunt::ep
