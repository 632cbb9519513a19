// Notes when the work before it in the stream has ended. Its launcher is Clock.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt::bench {

struct ClockArguments {
    u64* time;
};

template <u32 kThreads>
__global__ void __launch_bounds__(kThreads) clock(const ClockArguments a) {
    awaitEarlierKernels();
    *a.time = nowNs();
}

} // namespace shunt::bench
