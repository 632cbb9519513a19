// Low-latency combine. A split call launches it twice, with one phase each. The host half is HostCombine.java.
//
//   expert rank:  header -> push a partial sum of each token -> signal, unless all are marked
//            or:  header -> signal that its output may be read ........ wait for done, unless it has a workspace
//   source rank:  sum its tokens' terms -> signal done, if it read a peer's output
//
// A source that asked for marked partial sums in dispatch gets them from every rank. For the others, each expert rank
// chooses. A source that reads an output computes the same partial sum, so the choice never shows in the result.
#pragma once

#include "ll/combine_recv.cuh"
#include "ll/mask_barrier.cuh"

namespace shunt::ll {

template <typename S>
struct CombineMemory {
    Summary summary;
    ReduceFor<S> reduce;
    const u8* outputs[kMaxRanks];
};

// The signalling warp's part.
template <typename S>
struct CombineSignaller {
    const Step<S>& step;
    const u32 traits;

    SHUNT_INLINE void send() const {
        const bool awaited = (traits & Summary::kAnySignalled) || (step.stagesOwnSums() && !wantsMarked());

        // Tell every peer how the partial sums travel, while the workers make them.
        if (!step.isAlone()) step.sendHeaders({step.a.mode.bits | (traits & Mode::kWantsMarked)});
        if (awaited && step.is(Mode::kZeroCopy)) step.signalInput();
        step.signals.advanceEpoch();

        // Once they have, signal those that do not announce themselves.
        awaitHandOff<kRows>();
        if (!(awaited || S::kMasks) || step.is(Mode::kZeroCopy)) return;
        step.signalRows([&](u32 peer) {
            return ByteRange{step.networkRowOffset(0), step.networkRowOffset(step.a.kept.sourceCounts[peer])};
        });
    }

    // While the workers sum: holds the kernel open until every peer is in this operation, and has stopped reading this
    // rank's output.
    SHUNT_INLINE void meetPeers() const {
        bool sound = true, readsOutputs = false;
        step.signals.forEachPeer([&](u32 peer) {
            Header header = step.peekHeader(peer);
            sound = sound && step.awaitHeader(peer, header);
            readsOutputs |= step.says(header.mode(), Mode::kZeroCopy) && !wantsMarked();
        });
        sound = __all_sync(kWholeWarp, sound) && !step.is(Mode::kWorkspace);
        readsOutputs = __any_sync(kWholeWarp, readsOutputs);
        awaitHandOff<kDone>();
        if (sound && readsOutputs) step.signalDone();
        if (!sound || blockIdx.x != 0 || !step.is(Mode::kZeroCopy) || !(traits & Summary::kAnySignalled)) return;
        step.signals.forEachPeer([&](u32 peer) {
            const bool anyMarked = S::kMarks && (traits & Summary::kAnyMarked);
            if (!anyMarked || !step.peekHeader(peer).mode().has(Mode::kWantsMarked)) step.awaitSignal(peer, kDone);
        });
    }

    SHUNT_INLINE bool wantsMarked() const { return step.says({traits}, Mode::kWantsMarked); }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) combine(const __grid_constant__ Arguments a) {
    __shared__ CombineMemory<S> memory;
    auto& shared = withAddressKept(memory);

    // Start every first read at once.
    awaitEarlierKernels();
    if (isSignaller()) {
        Step<S>::prefetchTables(a);
    } else {
        if (a.common.signals.ranks > 1) PartialSums<S>::prefetchArrivals(a);
        Totals<S>::prefetchEntries(a);
    }
    const Step<S> step(a,
                       [&](u64 epoch) { return Step<S>::follows(a, shared.summary = *a.kept.summary, epoch, false); });
    if (step.failed) return;
    const u32 traits = uniform(shared.summary.traits);
    if (isSignaller()) {
        const CombineSignaller<S> signaller = {step, traits};
        if (step.isAlone()) admitLaterKernels();
        if (step.sends()) signaller.send();
        relayInternode(step, 0);
        if (step.completes() && !S::kMasks) signaller.meetPeers();
        return;
    }

    // Send a partial sum of each token that came.
    if (step.sends()) {
        if (!step.isAlone()) PartialSums<S>{step, shared.summary, shared.reduce}.run();
        handOff<kRows>();
    }
    if (!step.completes()) return;

    // Sum this rank's own tokens. The traits are read again, so that no register keeps them.
    if (passMaskBarrier(step)) {
        const bool marked = step.says({uniform(shared.summary.traits)}, Mode::kWantsMarked);
        Totals<S>{step, shared.reduce, shared.outputs, marked}.run();
    }
    if constexpr (!S::kMasks) handOff<kDone>();
}

} // namespace shunt::ll
