// With counters on, this follows each operation. It adds the operation's rows to the counters of the group and of
// the handle, and shows the group's to the host. Its launcher is CountersKernel.java, and CounterBuffer.java draws the
// memory.
#pragma once

#include "ep/route.cuh"
#include "ep/step.cuh"

namespace shunt::ep {

// The routes of this rank's tokens, where a handle keeps them: in order, or in chunks that start at these tokens.
struct KeptRoutes {
    const u8* first;
    const u32* chunkStarts;
    const u64* view; // null, or 0 while they are void
    u32 entryBytes;
    u32 chunkTokens;
    u32 topK;

    SHUNT_INLINE bool areVoid() const { return view != nullptr && *view == 0; }

    SHUNT_INLINE Route at(u32 entry) const {
        const u32 token = entry / topK;
        const u32 place = chunkStarts == nullptr ? token : chunkStarts[token / chunkTokens] + token % chunkTokens;
        return {*reinterpret_cast<const u32*>(first + (u64(place) * topK + entry % topK) * entryBytes)};
    }
};

struct CountersArguments {
    CommonArguments common;
    KeptRoutes routes;
    u64* counters;
    u64* shown;   // in pinned host memory
    u64* ofGroup; // bytes by rank, and then rows by expert
    u64* ofHandle;
    const u32* firstSlots;
    const u32* expertOfSlot;
    u32 counterWords;
    u32 batch;
    u32 wireBytes;
    u32 countsRows;
};

// One block.
template <bool kMasks>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) updateCounters(const __grid_constant__ CountersArguments a) {
    awaitEarlierKernels();
    const SignalArguments& lane = a.common.signals;
    const u32 entries = a.common.guard.hasFailed() || a.routes.areVoid() ? 0 : a.batch * a.routes.topK;

    const auto add = [&](u32 counter, u64 amount) {
        atomicAdd(&a.ofGroup[counter], amount);
        atomicAdd(&a.ofHandle[counter], amount);
    };

    // Count this rank's routes.
#pragma unroll 1
    for (u32 entry = threadIdx.x; entry < entries; entry += kThreads) {
        const Route route = a.routes.at(entry);
        if (!route.exists() || (kMasks && lane.absent[route.rank()])) continue;
        if (a.countsRows) add(lane.ranks + a.expertOfSlot[a.firstSlots[route.rank()] + route.localExpert()], 1);
        if (route.leads() && route.rank() != lane.rank) add(route.rank(), a.wireBytes);
    }
    __syncthreads();

    // Copy all the counters to where the host reads them.
#pragma unroll 1
    for (u32 word = threadIdx.x; word < a.counterWords; word += kThreads)
        a.shown[word] = loadRelaxed(&a.counters[word]);
}

} // namespace shunt::ep
