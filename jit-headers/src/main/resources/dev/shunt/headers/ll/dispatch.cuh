// Low-latency dispatch. A split call launches it twice, with one phase each. The host half is HostDispatch.java.
//
//   source:    header -> counts -> records and rows -> signal, unless the rows are marked
//   receiver:  headers and counts -> records -> rows, unless their source has delivered them
//
// Each source chooses how its rows travel (`Mode`), and a receiver takes any mixture. Only a source that writes into
// its peers' outputs waits for anything before it sends.
#pragma once

#include "ll/dispatch_recv.cuh"
#include "ll/dispatch_send.cuh"
#include "ll/mask_barrier.cuh"

namespace shunt::ll {

template <typename S>
struct DispatchMemory {
    Histogram histogram;
    u8* offers[kMaxDirectRanks];
    typename Sources<S>::Shared sources;
    typename InputRows<S>::Amaxes amaxes;
    bool sent;
};

// For the signalling warp.
template <typename S>
SHUNT_INLINE void signalDispatch(const Step<S>& step, const bool& sent) {
    // Tell every peer how the rows travel, while the workers send them.
    if (!step.isAlone()) step.sendHeaders(step.a.mode);
    if (!step.isAlone() && step.is(Mode::kZeroCopy)) step.signalInput();
    step.signals.advanceEpoch();

    // Once they have, signal the rows that do not announce themselves.
    awaitHandOff<kRows>();
    if (step.isAlone() || step.is(Mode::kMarked | Mode::kZeroCopy) || !sent) return;
    step.signalRows([&](u32 peer) {
        const u32 tokens = loadRelaxed(step.countsIn(step.routingFor(peer)));
        return ByteRange{step.a.countsOffset - tokens * Step<S>::kRecordBytes, step.networkRowOffset(tokens)};
    });
}

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments a) {
    __shared__ DispatchMemory<S> memory;
    auto& shared = withAddressKept(memory);
    const InputRows<S> rows = {a, shared.amaxes};
    if (threadIdx.x < kWorkers) shared.histogram.clear(a.buckets), rows.clear();
    __syncthreads();

    // Count the tokens, while the signalling warp reads the lane's state.
    awaitEarlierKernels();
    const Counter<S> counter = {a, shared.histogram};
    if (isSignaller()) {
        Step<S>::prefetchTables(a);
    } else if (a.common.phases & kSend) {
        Sender<S>::prefetchInputs(a);
        rows.prefetchFirst();
        counter.countChunk(0);
        rows.measure(0);
    }
    const Step<S> step(a, [&](u64 epoch) { return Step<S>::follows(a, *a.kept.summary, epoch, true); });
    bool sound = !step.failed;
    const u32 countWords = S::kExpertMajor ? a.rankBuckets : 1;
    if (isSignaller()) {
        if (step.isAlone()) admitLaterKernels();
        if (sound && step.sends()) signalDispatch(step, shared.sent);
        if (sound) relayInternode(step, countWords);
        return;
    }

    // Send the counts, the records and the rows.
    if (sound && step.sends()) {
        sound = Sender<S>{step, counter, rows, shared.offers}.run();
        if (threadIdx.x == 0) shared.sent = sound;
        handOff<kRows>();
    }
    if (!step.completes()) return;

    // Receive. After a failure the counts are zero, so that the caller's kernels have nothing to do.
    const Receiver<S> receiver = {step, {step, shared.histogram, shared.sources}};
    if (sound && step.isAlone()) return receiver.runAlone();
    if (SHUNT_RARELY(!sound || !passMaskBarrier(step, countWords) || !receiver.run())) receiver.countNothing();
}

} // namespace shunt::ll
