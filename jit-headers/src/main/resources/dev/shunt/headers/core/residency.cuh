// Finds the blocks of a grid that are resident together. Another kernel may hold an SM for any time, so a grid whose
// blocks wait for one another does its work on these alone. The rest end as soon as they start.
#pragma once

#include "core/ordering.cuh"

namespace shunt {

// In device memory, and all zeros between launches.
struct Roster {
    u32 joined;
    u32 size; // 0 while it is open
    u32 readers;
};

struct ResidentBlocks {
    u32 index;
    u32 count;

    // For one thread of every block. False if the block came too late.
    SHUNT_INLINE bool join(Roster& roster) {
        // Long enough for the last wave of a GEMM on another stream, whose SMs are worth waiting for.
        constexpr u64 kPatienceNs = 500'000;
        const volatile Roster& latest = roster;
        const u32 own = atomicAdd(&roster.joined, 1);
        const u64 startNs = nowNs();
        u32 size = 0;
        while (size == 0) {
            const bool full = own + 1 == gridDim.x;
            if (full || nowNs() - startNs > kPatienceNs) atomicCAS(&roster.size, 0, full ? gridDim.x : latest.joined);
            size = latest.size;
        }
        __threadfence();
        if (atomicAdd(&roster.readers, 1) + 1 == gridDim.x) roster = {};
        *this = {own, size};
        return own < size;
    }
};

} // namespace shunt
