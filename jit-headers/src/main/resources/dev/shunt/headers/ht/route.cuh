// High-throughput routing. It is launched once for each stage, so that no block waits for another of its grid.
#pragma once

#include "ht/plan.cuh"

namespace shunt::ht {

// Only a job with far peers exports and relays.
enum RouteStage : u32 { kCountTokens, kSumChunks, kExportManifest, kRelayManifests, kPlanRows, kFileVisits };

template <typename S>
SHUNT_INLINE bool workOnRoute(const Step& step, Tally& tally, BlockSum& sums) {
    const Rails& rails = step.a.rails;
    const u32 stage = step.a.fromTick;
    if (stage == (S::kAnyFar ? kRelayManifests : kPlanRows)) {
        if (!step.meetPeers([](u32, u64) {})) return false;
    }
    if (stage == kCountTokens) {
        Counter<S>{step, tally}.run();
    } else if (stage == kSumChunks) {
        sumChunks(step);
    } else if (S::kAnyFar && stage == kExportManifest) {
        manifestAt(step, step.rank(), 0).copyTo(step.outBox(0), S::kTopK);
    } else if (S::kAnyFar && stage == kRelayManifests) {
        if (anyWorker(!step.awaitEach(rails.sources + 1, rails.streams - 1, kFilled, 1))) return false;
#pragma unroll 1
        for (u32 stream = 1; stream < rails.streams; ++stream) {
            Manifest{step.a, step.inBox(stream)}.copyTo(manifestAt(step, step.rank(), stream).base, S::kTopK);
        }
    } else if (stage == kPlanRows) {
        if (S::kAnyFar && anyWorker(!step.awaitNeighbours(kFilled, 1))) return false;
        Planner<S>{step, sums}.run();
    } else {
        Filer<S>{step}.run();
    }
    return true;
}

template <typename S>
SHUNT_INLINE void signalRoute(const Step& step) {
    const Rails& rails = step.a.rails;
    const u32 stage = step.a.fromTick;
    if (stage == kSumChunks) {
        step.signals.finishSending(kReady);
    } else if (S::kAnyFar && stage == kExportManifest && step.signals.arrive(kFilled)) {
        const u64 bytes = manifestAt(step, step.rank(), 0).bytes(S::kTopK);
        Step::forEachLane(rails.nodes, [&](u32 node) {
            if (node == rails.node) return;
            step.put(rails.forwarders[node], 0, rails.streamsThere[node], 0, bytes);
            step.signals.raiseRounds(rails.forwarders[node], kFilled, 1);
        });
    } else if (S::kAnyFar && stage == kRelayManifests && step.signals.arrive(kFilled)) {
        step.tellNeighbours(kFilled, 1);
    }
}

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) route(const __grid_constant__ Arguments arguments) {
    __shared__ Tally shared;
    Tally& tally = withAddressKept(shared);
    __shared__ BlockSum sums;
    awaitEarlierKernels();
    prefetchTables(arguments);
    const Step step(arguments, S::kAnyFar);

    if (step.failed) {
        if (arguments.fromTick == kFileVisits && !isSignaller()) Filer<S>{step}.fileNothing();
        return;
    }
    if (isSignaller() && arguments.fromTick == kCountTokens) step.sendNotes();
    if (__syncthreads_and(isSignaller() || workOnRoute<S>(step, tally, sums)) && isSignaller()) signalRoute<S>(step);
}

} // namespace shunt::ht
