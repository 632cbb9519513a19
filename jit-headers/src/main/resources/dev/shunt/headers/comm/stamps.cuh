// NCCL pairs any send with any receive, and goes on after a rank has failed. So each exchange carries a stamp, which
// one block writes before it and checks after it. The host half is TaggedExchange.java.
#pragma once

#include "comm/watch.cuh"

namespace shunt {

struct StampArguments {
    Watch watch;
    const u64* epoch;
    u64* stamps; // the one to send, and then each rank's: | epoch (32) | operation (32) |
    u32 ranks;
    u32 operation;
    u32 checks;
};

template <u32 kStampThreads>
__global__ void __launch_bounds__(kStampThreads) stamp(const __grid_constant__ StampArguments a) {
    constexpr u64 kFailed = ~0ull;
    const u64 expected = *a.epoch << 32 | a.operation;
    if (!a.checks && threadIdx.x == 0) a.stamps[0] = a.watch.hasFailed() ? kFailed : expected;
    for (u32 peer = threadIdx.x; peer < a.ranks; peer += kStampThreads) {
        u64& theirs = a.stamps[1 + peer];
        if (!a.checks) {
            theirs = expected; // it stays so for a rank that sends nothing here
        } else if (theirs != expected && a.watch.checkExchanged(a.operation, peer)) {
            a.watch.fail({theirs == kFailed ? kGone : kOutOfStep, a.operation, peer, u32(theirs), a.operation});
        }
    }
}

} // namespace shunt
