// Low-latency dispatch: publish, signal, gather. A split call launches it twice, with one phase each.
#pragma once

#include "ll/gather.cuh"

namespace shunt::ll {

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments arguments) {
    __shared__ Scatter<S> scatter;
    __shared__ Publisher<S> publisher;
    __shared__ Gatherer<S> gatherer;
    const Step step(arguments);

    if (isSignaller()) {
        if (step.sends()) step.raiseReady();
        return;
    }
    if (step.sends()) {
        publisher.run(step, scatter);
        handOff();
    }
    if (step.completes()) gatherer.run(step, scatter);
}

} // namespace shunt::ll
