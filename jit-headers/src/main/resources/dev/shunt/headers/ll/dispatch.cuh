// Low-latency dispatch: publish, signal, gather. A split call launches it twice, with one phase each.
// Counts are signalled first. They are all that a rank needs to place its own rows while its peers' are on their way.
#pragma once

#include "ll/gather.cuh"

namespace shunt::ll {

template <typename S>
SHUNT_INLINE void signalDispatch(const Step& step) {
    step.sendNotes();
    if constexpr (S::kForwards) step.forEachServedPeer([&](u32 peer) { step.signals.sendOffer(peer, step.a.offer); });
    awaitHandOff<kReady>();
    step.forEachServedPeer([&](u32 peer) {
        if (step.isFar(peer)) step.put(peer, 0, step.a.rankBuckets * sizeof(u32));
        step.signals.raise(peer, kReady);
    });

    awaitHandOff<kRows>();
    step.signals.finishSending(kRows, [&](u32 peer) {
        const u64 listed = step.counts(step.listFor(peer))[0];
        step.put(peer, step.a.staging.listingsOffset, listed * sizeof(Listing));
        step.put(peer, step.a.staging.choicesOffset, listed * S::kTopK * sizeof(Choice));
        step.put(peer, step.a.staging.listBytes, listed * S::kWireBytes);
    });
}

template <typename S>
struct DispatchMemory {
    Numbering<S> tally;
    ScatterFor<S> scatter;
    Passages passages;
    Span<S> ownTokens;
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments arguments) {
    __shared__ DispatchMemory<S> shared;
    auto& [tally, scatter, passages, ownTokens] = withAddressKept(shared);
    awaitEarlierKernels();
    if (arguments.frame.phases & kSend) prefetchRouting<S>(arguments);
    if (threadIdx.x == kWorkers - 1) ownTokens = Span<S>::ofBlock(arguments.batch);
    if (threadIdx.x < kWorkers) tally.clear(arguments.buckets);
    const Step step(arguments, S::kAnyFar, S::kMasks);
    const Gatherer<S> gatherer = {step, tally, scatter, ownTokens, passages};

    if (step.failed) {
        if (step.completes()) gatherer.receiveNothing();
        return;
    }
    if (isSignaller()) {
        if (!step.sends()) return;
        prefetchInput(arguments.cargo.input, ownTokens, 128 << 10);
        signalDispatch<S>(step);
        return;
    }
    OwnEntry own = {};
    if (step.sends()) Publisher<S>{step, tally, scatter}.run(ownTokens.uniformCopy(), own);
    if (step.completes()) gatherer.run(own);
}

} // namespace shunt::ll
