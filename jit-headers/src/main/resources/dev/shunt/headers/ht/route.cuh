// High-throughput routing. The host half is HostRoute.java.
//
//   count tokens -> sum chunks -> [export metadata -> relay it] -> plan rows -> write records
//
// It is launched once for each stage, so no block waits for another of its grid. A rank reads a peer's metadata only
// after that peer's ready signal, and the ranks of a node all find the same slots, so none needs to tell another.
#pragma once

#include "ht/plan.cuh"

namespace shunt::ht {

// Only a job with internode peers exports and relays.
enum RouteStage : u32 { kCountTokens, kSumChunks, kExportMetadata, kRelayMetadata, kPlanRows, kWriteRecords };

template <typename S>
SHUNT_INLINE bool workOnRoute(const Step& step, Histogram& histogram, BlockSum& sums) {
    const ForwardingTable& forwarding = step.a.forwarding;
    const u32 stage = step.a.fromTick;

    // The first stage that reads from peers waits until they are ready.
    if (stage == (S::kMultiNode ? kRelayMetadata : kPlanRows)) {
        if (!step.meetPeers([](u32, u64) {})) return false;
    }
    if (stage == kCountTokens) {
        // Number each chunk's tokens for every expert, rank and node.
        Counter<S>{step, histogram}.run();
    } else if (stage == kSumChunks) {
        // Turn the chunks' counts into prefix sums.
        sumChunks(step);
    } else if (S::kMultiNode && stage == kExportMetadata) {
        // Copy this rank's metadata to where the network reaches it.
        metadataAt(step, step.rank(), 0).copyTo(step.netSendBuffer(0), S::kTopK);
    } else if (S::kMultiNode && stage == kRelayMetadata) {
        // Show the metadata of this rank's internode sources to its local peers.
        if (anyWorker(!step.awaitEach(forwarding.sources + 1, forwarding.channels - 1, kFilled, 1))) return false;
#pragma unroll 1
        for (u32 channel = 1; channel < forwarding.channels; ++channel) {
            if (step.isAbsent(forwarding.sources[channel])) continue;
            Metadata{step.a, step.netReceiveBuffer(channel)}.copyTo(metadataAt(step, step.rank(), channel).base,
                                                                    S::kTopK);
        }
    } else if (stage == kPlanRows) {
        // Place every source's rows in the node's received tensors.
        if (S::kMultiNode && anyWorker(!step.awaitLocalPeers(kFilled, 1))) return false;
        Planner<S>{step, sums}.run();
    } else {
        // Write a record of each token that this rank has work for.
        RecordWriter<S>{step}.run();
    }
    return true;
}

template <typename S>
SHUNT_INLINE void signalRoute(const Step& step) {
    const u32 stage = step.a.fromTick;
    if (stage == kSumChunks) {
        // The metadata is whole: tell every peer.
        step.signals.finishSending(kReady);
    } else if (S::kMultiNode && stage == kExportMetadata && step.signals.arrive(kFilled)) {
        // Send it to the forwarder on each other node.
        step.putToForwarders(metadataAt(step, step.rank(), 0).bytes(S::kTopK));
    } else if (S::kMultiNode && stage == kRelayMetadata && step.signals.arrive(kFilled)) {
        // The relayed metadata is whole too.
        step.tellLocalPeers(kFilled, 1);
    }
}

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) route(const __grid_constant__ Arguments arguments) {
    __shared__ Histogram shared;
    Histogram& histogram = withAddressKept(shared);
    __shared__ BlockSum sums;

    // Read the lane's state.
    awaitEarlierKernels();
    prefetchTables(arguments);
    const Step step(arguments, S::kMultiNode, S::kMasks);

    if (step.failed || step.skips(false)) {
        if (arguments.fromTick == kWriteRecords && !isSignaller()) RecordWriter<S>{step}.writeNothing();
        return;
    }

    // The workers do the stage, and then the signalling warp publishes it.
    if (isSignaller() && arguments.fromTick == kCountTokens) step.sendHeaders();
    if (__syncthreads_and(isSignaller() || workOnRoute<S>(step, histogram, sums)) && isSignaller())
        signalRoute<S>(step);
}

} // namespace shunt::ht
