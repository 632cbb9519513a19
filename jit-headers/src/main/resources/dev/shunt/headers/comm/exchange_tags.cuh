// NCCL pairs any send with any receive, and goes on after a rank has failed. So each exchange carries a tag, which
// one block writes before it and checks after it. The host half is TaggedExchange.java.
#pragma once

#include "comm/wait_guard.cuh"

namespace shunt {

struct ExchangeTagArguments {
    WaitGuard guard;
    const u64* epoch;
    u64* exchangeTags; // the one to send, and then each rank's: | epoch (32) | operation (32) |
    u32 ranks;
    u32 operation;
    u32 checks;
};

template <u32 kTagThreads>
__global__ void __launch_bounds__(kTagThreads) exchangeTag(const __grid_constant__ ExchangeTagArguments a) {
    constexpr u64 kFailed = ~0ull;
    const u64 expected = *a.epoch << 32 | a.operation;

    // Before the exchange: write the tag to send.
    if (!a.checks && threadIdx.x == 0) a.exchangeTags[0] = a.guard.hasFailed() ? kFailed : expected;

    // Before it, preset each peer's tag; after it, check them.
    for (u32 peer = threadIdx.x; peer < a.ranks; peer += kTagThreads) {
        u64& theirs = a.exchangeTags[1 + peer];
        if (!a.checks) {
            theirs = expected; // it stays so for a rank that sends nothing here
        } else if (theirs != expected && a.guard.checkExchanged(a.operation, peer)) {
            a.guard.fail({theirs == kFailed ? kGone : kOutOfStep, a.operation, peer, u32(theirs), a.operation});
        }
    }
}

} // namespace shunt
