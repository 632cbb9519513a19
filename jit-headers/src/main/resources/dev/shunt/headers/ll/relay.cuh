// What internode peers put may lie in the host's memory, where a GPU's reads of one word take 1 us each and do not
// overlap: a grid that polled there would take a millisecond to see a signal. So one thread waits for each such peer,
// and its header and counts are copied to where an intranode peer would have written them. Records and rows, which
// few threads read, stay where they are.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

// For `threads` threads: copies `words` counts of every `stride`th rank from `first`, if it is internode.
template <typename S>
SHUNT_INLINE void relayCounts(const Step<S>& step, u32 words, u32 first, u32 stride, u32 thread, u32 threads) {
    const u32 items = first < step.ranks() ? ceilDiv(step.ranks() - first, stride) * words : 0;
#pragma unroll 1
    for (u32 item = thread; item < items; item += threads) {
        const u32 peer = first + item / words * stride;
        if (!step.isInternode(peer) || step.isAbsent(peer)) continue;
        const u64 count = loadRelaxed(step.countsIn(step.routingFrom(peer)) + item % words);
        storeRelaxed(step.countsIn(step.ownRouting(peer)) + item % words, count);
    }
}

// For the signalling warp of every block, once it has sent. With masking, the mask barrier does this instead.
template <typename S>
SHUNT_INLINE void relayInternode(const Step<S>& step, u32 countWords) {
    if (!S::kMultiNode || S::kMasks || !step.completes()) return;
    const Signals& signals = step.signals;
    bool sound = true;
    step.forEachRank(blockIdx.x, gridDim.x, [&](u32 peer) {
        if (!step.isInternode(peer)) return;
        u32 operation = signals.operation;
        sound = sound && (signals.a.internodeWindow == nullptr
                              ? signals.guard.checkExchanged(operation, peer)
                              : signals.awaitArrival(peer, [&] { return signals.hasPutCome(peer, operation); }));
        if (sound) step.relayHeader(peer, operation);
    });
    if (__all_sync(kWholeWarp, sound)) relayCounts(step, countWords, blockIdx.x, gridDim.x, laneIndex(), kWarpSize);
    __syncwarp();
}

} // namespace shunt::ll
