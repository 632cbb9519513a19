// High-throughput routing. It is launched once for each stage, so that no block waits for another of its grid.
#pragma once

#include "ht/plan.cuh"

namespace shunt::ht {

// Only a job with internode peers exports and relays.
enum RouteStage : u32 { kCountTokens, kSumChunks, kExportMetadata, kRelayMetadata, kPlanRows, kWriteRecords };

template <typename S>
SHUNT_INLINE bool workOnRoute(const Step& step, Histogram& histogram, BlockSum& sums) {
    const ForwardingTable& forwarding = step.a.forwarding;
    const u32 stage = step.a.fromTick;
    if (stage == (S::kMultiNode ? kRelayMetadata : kPlanRows)) {
        if (!step.meetPeers([](u32, u64) {})) return false;
    }
    if (stage == kCountTokens) {
        Counter<S>{step, histogram}.run();
    } else if (stage == kSumChunks) {
        sumChunks(step);
    } else if (S::kMultiNode && stage == kExportMetadata) {
        metadataAt(step, step.rank(), 0).copyTo(step.netSendBuffer(0), S::kTopK);
    } else if (S::kMultiNode && stage == kRelayMetadata) {
        if (anyWorker(!step.awaitEach(forwarding.sources + 1, forwarding.channels - 1, kFilled, 1))) return false;
#pragma unroll 1
        for (u32 channel = 1; channel < forwarding.channels; ++channel) {
            Metadata{step.a, step.netReceiveBuffer(channel)}.copyTo(metadataAt(step, step.rank(), channel).base,
                                                                    S::kTopK);
        }
    } else if (stage == kPlanRows) {
        if (S::kMultiNode && anyWorker(!step.awaitLocalPeers(kFilled, 1))) return false;
        Planner<S>{step, sums}.run();
    } else {
        RecordWriter<S>{step}.run();
    }
    return true;
}

template <typename S>
SHUNT_INLINE void signalRoute(const Step& step) {
    const ForwardingTable& forwarding = step.a.forwarding;
    const u32 stage = step.a.fromTick;
    if (stage == kSumChunks) {
        step.signals.finishSending(kReady);
    } else if (S::kMultiNode && stage == kExportMetadata && step.signals.arrive(kFilled)) {
        const u64 bytes = metadataAt(step, step.rank(), 0).bytes(S::kTopK);
        Step::forEachLane(forwarding.nodes, [&](u32 node) {
            if (node == forwarding.node) return;
            step.put(forwarding.forwarders[node], 0, forwarding.channelsThere[node], 0, bytes);
            step.signals.raiseRounds(forwarding.forwarders[node], kFilled, 1);
        });
    } else if (S::kMultiNode && stage == kRelayMetadata && step.signals.arrive(kFilled)) {
        step.tellLocalPeers(kFilled, 1);
    }
}

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) route(const __grid_constant__ Arguments arguments) {
    __shared__ Histogram shared;
    Histogram& histogram = withAddressKept(shared);
    __shared__ BlockSum sums;
    awaitEarlierKernels();
    prefetchTables(arguments);
    const Step step(arguments, S::kMultiNode);

    if (step.failed) {
        if (arguments.fromTick == kWriteRecords && !isSignaller()) RecordWriter<S>{step}.writeNothing();
        return;
    }
    if (isSignaller() && arguments.fromTick == kCountTokens) step.sendHeaders();
    if (__syncthreads_and(isSignaller() || workOnRoute<S>(step, histogram, sums)) && isSignaller())
        signalRoute<S>(step);
}

} // namespace shunt::ht
