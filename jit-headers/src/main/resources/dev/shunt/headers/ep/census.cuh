// With counters on, this follows each operation. It adds the operation's rows to the group's ledger, and shows the
// ledger to the host. Its launcher is CountersKernel.java, and CounterBuffer.java draws the memory.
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

struct CensusArguments {
    Frame frame;
    KeptRoutes routes;
    u64* ledger;
    u64* shown; // in pinned host memory
    u64* bytes;
    const u64* firstExperts;
    u64* rows;
    u32 ledgerWords;
    u32 batch;
    u32 wireBytes;
    u32 countsRows;
};

// One block.
template <bool kMasks>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) census(const __grid_constant__ CensusArguments a) {
    awaitEarlierKernels();
    const SignalArguments& lane = a.frame.signals;
    const u32 entries = a.frame.watch.hasFailed() ? 0 : a.batch * a.routes.topK;
#pragma unroll 1
    for (u32 entry = threadIdx.x; entry < entries; entry += kThreads) {
        const Route route = a.routes.at(entry);
        if (!route.exists() || (kMasks && lane.absent[route.rank()])) continue;
        if (a.countsRows) atomicAdd(&a.rows[a.firstExperts[route.rank()] + route.localExpert()], 1ull);
        if (route.leads() && route.rank() != lane.rank) atomicAdd(&a.bytes[route.rank()], u64(a.wireBytes));
    }
    __syncthreads();
#pragma unroll 1
    for (u32 word = threadIdx.x; word < a.ledgerWords; word += kThreads) a.shown[word] = loadRelaxed(&a.ledger[word]);
}

} // namespace shunt::ep
