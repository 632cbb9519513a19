// Finds a peer's memory. The host half is WindowTable.java.
#pragma once

#include "core/types.cuh"

namespace shunt {

// A window offset names a byte of a rank's windows in a way that means the same in every process: window id, then
// offset.
constexpr u32 kWindowOffsetBits = 48;
constexpr u64 kNoWindow = ~0ull;

// `table` is [window][rank]: where this rank has mapped each rank's part of each window.
SHUNT_INLINE u8* resolveWindowOffset(u8* const* table, u32 ranks, u32 owner, u64 windowOffset) {
    return table[(windowOffset >> kWindowOffsetBits) * ranks + owner] +
           (windowOffset & ((1ull << kWindowOffsetBits) - 1));
}

} // namespace shunt
