// Low-latency dispatch: publish, signal, gather. A split call launches it twice, with one phase each.
// Counts are signalled first. They are all that a rank needs to place its own rows while its peers' are on their way.
#pragma once

#include "ll/gather.cuh"

namespace shunt::ll {

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments arguments) {
    __shared__ Tally<S> tally;
    __shared__ Scatter<S> scatter;
    __shared__ Span<S> ownList;
    __shared__ bool pushed[kMaxRanks];
    const auto span = Span<S>::ofBlock(arguments.batch);
    awaitEarlierKernels();
    if (arguments.phases & kSend) prefetchInput(arguments, span);
    const Step step(arguments);
    const Gatherer<S> gatherer = {step, tally, scatter, ownList, pushed};

    if (step.failed) {
        if (step.completes()) gatherer.receiveNothing();
        return;
    }
    if (isSignaller()) {
        if (!step.sends()) return;
        step.sendNotes();
        awaitHandOff<kReady>();
        step.forEachServedPeer([&](u32 peer) { arguments.signals.raiseAt(peer, kReady, step.epoch); });
        awaitHandOff<kRows>();
        arguments.signals.finishSending(kRows, step.epoch);
        return;
    }
    if (step.sends()) Publisher<S>{step, tally, scatter, ownList}.run(span);
    if (step.completes()) gatherer.run();
}

} // namespace shunt::ll
