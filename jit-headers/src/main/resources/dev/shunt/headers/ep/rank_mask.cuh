// Which ranks a masking group still counts, as one rank sees it. The host half is RankMask.java.
#pragma once

#include "core/types.cuh"

namespace shunt::ep {

enum MaskState : u32 { kActive, kLate, kLost, kLeftOut };

// A rank whose process has stood still for this many deadlines blames itself.
constexpr u32 kStallDeadlines = 4;

// In pinned host memory, and followed by each rank's state.
struct RankMask {
    u64 generation; // counts from 1, and grows at each readmission
    u64 skippedOperations;

    SHUNT_INLINE u64* stateOf(u32 rank) { return reinterpret_cast<u64*>(this + 1) + rank; }
};

} // namespace shunt::ep
