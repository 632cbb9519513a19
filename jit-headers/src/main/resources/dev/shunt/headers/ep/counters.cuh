// With counters on, this follows each operation. It adds the operation's rows to the group's counters, and shows the
// counters to the host. Its launcher is CountersKernel.java, and CounterBuffer.java draws the memory.
#pragma once

#include "ep/route.cuh"
#include "ep/step.cuh"

namespace shunt::ep {

// The routes of this rank's tokens, where a handle keeps them: in order, or in chunks that start at these tokens.
struct KeptRoutes {
    const u8* first;
    const u32* chunkStarts;
    u32 entryBytes;
    u32 chunkTokens;
    u32 topK;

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
    u64* shown; // in pinned host memory
    u64* bytes;
    const u64* firstExperts;
    u64* rows;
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
    const u32 entries = a.common.guard.hasFailed() ? 0 : a.batch * a.routes.topK;

    // Count this rank's routes.
#pragma unroll 1
    for (u32 entry = threadIdx.x; entry < entries; entry += kThreads) {
        const Route route = a.routes.at(entry);
        if (!route.exists() || (kMasks && lane.absent[route.rank()])) continue;
        if (a.countsRows) atomicAdd(&a.rows[a.firstExperts[route.rank()] + route.localExpert()], 1ull);
        if (route.leads() && route.rank() != lane.rank) atomicAdd(&a.bytes[route.rank()], u64(a.wireBytes));
    }
    __syncthreads();

    // Copy all the counters to where the host reads them.
#pragma unroll 1
    for (u32 word = threadIdx.x; word < a.counterWords; word += kThreads)
        a.shown[word] = loadRelaxed(&a.counters[word]);
}

} // namespace shunt::ep
