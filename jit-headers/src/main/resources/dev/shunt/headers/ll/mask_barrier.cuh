// With masking, a barrier comes between an operation's send and its receive, and does all the waiting. The first block
// decides which peers are absent, and the others wait for its word, so that all agree.
#pragma once

#include "ep/mask_barrier.cuh"
#include "ll/relay.cuh"

namespace shunt::ll {

template <typename S>
struct SentRows {
    const Step<S>& step;

    SHUNT_INLINE bool haveCome(u32 peer, bool& failed) const {
        const Signals& lane = step.signals;
        u32 operation;
        if (step.isInternode(peer) ? !lane.hasPutCome(peer, operation) : lane.peek(peer, kRows) < lane.epoch)
            return false;
        if (step.isInternode(peer)) step.relayHeader(peer, operation);
        Header header = step.peekHeader(peer);
        failed |= !step.awaitHeader(peer, header);
        return true;
    }

    SHUNT_INLINE void onMasked(u32) const {}
};

// For all workers. False for all if this rank has failed, or has itself been masked.
template <typename S>
SHUNT_INLINE bool passMaskBarrier(const Step<S>& step, u32 countWords = 0) {
    if constexpr (!S::kMasks) return true;
    MaskBarrier<SentRows<S>> barrier = {step.signals, step.a.group, step.a.mask, {step}, nowNs(), false};
    if (blockIdx.x != 0) return !anyWorker(threadIdx.x == 0 && !barrier.awaitDecision());
    barrier.decide();
    __syncwarp();
    const bool failed = anyWorker(barrier.failed);
    if (S::kMultiNode && countWords != 0 && !failed) {
        relayCounts(step, countWords, 0, 1, threadIdx.x, kWorkers);
        syncWorkers();
    }
    if (!failed && threadIdx.x == 0) barrier.announceDecision();
    return !failed;
}

} // namespace shunt::ll
