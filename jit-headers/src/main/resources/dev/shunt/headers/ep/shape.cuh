// What an EP kernel is compiled for. Ranks, experts and tokens are run-time values: one binary serves any number.
#pragma once

#include "core/block.cuh"
#include "core/vector.cuh"
#include "ep/rows.cuh"

namespace shunt::ep {

constexpr u32 kMaxRanks = 1024;

// Whether a token becomes a row for each of its experts, or one for each rank: rank-major, or flat.
enum class Layout { kExpertMajor, kRankMajor };

template <typename Format, u32 kTopKValue, Layout kLayout, bool kSpansNodes>
struct Shape : Format {
    static constexpr u32 kTopK = kTopKValue;
    static constexpr bool kExpertMajor = kLayout == Layout::kExpertMajor;
    static constexpr bool kMultiNode = kSpansNodes;
    static constexpr bool kScaled = Format::kForwards || Format::kQuantizes;
    static constexpr bool kExtended = false;
    static constexpr bool kMasks = false;
    static constexpr bool kMayPrefetch = true; // the rows of a plain sum
    static constexpr bool kHasRoom = false;    // whether the kernel has a few registers to spare

    // Partial sums that are discarded while still in L2 never reach memory. That needs whole warps on whole lines.
    static constexpr bool kCanDiscard = __CUDA_ARCH__ >= 900 && !kSpansNodes &&
                                        Format::kRowBytes % Format::kPieceBytes == 0 &&
                                        kStagedBytes<Format> % kLineBytes == 0;

    // With high throughput, compressed ones come in chunks too large for that to pay.
    static constexpr bool kDiscardsPartials = kCanDiscard && !Format::kCompresses;

    // A tile is the rows that a block describes at once, with a worker for each top-k entry of each row. Rows with
    // scales take more shared memory to describe.
    static constexpr u32 kLanesPerRow = ceilPowerOfTwo(kTopK);
    static constexpr u32 kTileRows = lesserOf(kWorkers / kLanesPerRow, 64) * (kScaled ? 4 : 5) / 5;

    static SHUNT_INLINE bool isAligned(const void* address) { return u64(address) % Format::kAlignment == 0; }
};

// A combine that may have addends, an FP32 output, or weights that were given to it. It is a kernel of its own, so that
// the usual one keeps its registers.
template <typename Base>
struct Extended : Base {
    static constexpr bool kExtended = true;
};

// High throughput with masking.
template <typename Base>
struct Masked : Base {
    static constexpr bool kMasks = true;
    static constexpr bool kDiscardsPartials = false;
};

} // namespace shunt::ep
