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
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments arguments) {
    __shared__ Numbering<S> tally;
    __shared__ ScatterFor<S> scatter;
    __shared__ Passages passages;
    __shared__ Span<S> ownTokens;

    const auto span = Span<S>::ofBlock(arguments.batch);
    if (threadIdx.x == 0) ownTokens = span;
    if (!isSignaller()) tally.beginChunk(arguments.buckets, true);
    awaitEarlierKernels();
    if (arguments.frame.phases & kSend) prefetchRouting<S>(arguments);
    const Step step(arguments, S::kAnyFar, S::kMasks);
    const Gatherer<S> gatherer = {step, tally, scatter, ownTokens, passages};

    if (step.failed) {
        if (step.completes()) gatherer.receiveNothing();
        return;
    }
    if (isSignaller()) {
        if (!step.sends()) return;
        prefetchRows(arguments, span);
        signalDispatch<S>(step);
        return;
    }
    OwnEntry own = {};
    if (step.sends()) Publisher<S>{step, tally, scatter}.run(span, own);
    if (step.completes()) gatherer.run(own);
}

} // namespace shunt::ll
