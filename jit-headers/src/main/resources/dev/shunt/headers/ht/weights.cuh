// Takes the weights that are given to combine to the ranks that apply them. The host half is HostWeights.java.
//
//   a source shares them -> [its forwarders on other nodes relay them] -> each rank collects those of its records
//
// They travel whole, the way of routing's metadata, and it is launched once for each stage.
#pragma once

#include "ht/metadata.cuh"

namespace shunt::ht {

// Only a job with internode peers relays.
enum WeightStage : u32 { kShareWeights, kRelayWeights, kCollectWeights };

template <typename S>
struct WeightExchange {
    const Step& step;

    SHUNT_INLINE bool work(u32 stage) const {
        const ForwardingTable& forwarding = step.a.forwarding;

        // The first stage that reads from peers waits until they are ready.
        if (stage == (S::kMultiNode ? kRelayWeights : kCollectWeights)) {
            if (!step.meetPeers([](u32, u64) {})) return false;
        }
        if (stage == kShareWeights) {
            // Add up the weights of repeated ids, and put them where peers and the network reach them.
            Step::forEachOfGrid(step.a.batch * S::kTopK, [&](u32 entry) { share(entry); });
        } else if (S::kMultiNode && stage == kRelayWeights) {
            // Show the weights of this rank's internode sources to its local peers.
            if (anyWorker(!step.awaitEach(forwarding.sources + 1, forwarding.channels - 1, kFilled, 1))) return false;
#pragma unroll 1
            for (u32 channel = 1; channel < forwarding.channels; ++channel) {
                if (step.isAbsent(forwarding.sources[channel])) continue;
                Step::forEachOfGrid(step.a.maxTokens * S::kTopK, [&](u32 entry) {
                    weightsAt(step.rank(), channel)[entry] = floatsAt(step.netReceiveBuffer(channel))[entry];
                });
            }
        } else {
            // Give each top-k record that has a row its weight.
            if (S::kMultiNode && anyWorker(!step.awaitLocalPeers(kFilled, 1))) return false;
            Step::forEachOfGrid(step.start(kArriving, step.a.chunks) * S::kTopK, [&](u32 entry) { collect(entry); });
        }
        return true;
    }

    SHUNT_INLINE void signal(u32 stage) const {
        if (stage == kShareWeights) step.signals.finishSending(kReady);
        if (!S::kMultiNode || stage == kCollectWeights || !step.signals.arrive(kFilled)) return;
        if (stage == kRelayWeights) return step.tellLocalPeers(kFilled, 1);
        step.putToForwarders(u64(step.a.batch) * S::kTopK * sizeof(float));
    }

private:
    SHUNT_INLINE void share(u32 entry) const {
        const u32 k = entry % S::kTopK;
        const Origin* origins = step.a.plan.origins + entry - k;
        const float weight =
            mergedWeight<S::kTopK>(step.a.topK.weights + entry - k, k, [&](u32 other) { return origins[other].first; });
        weightsAt(step.rank(), 0)[entry] = weight;
        if (S::kMultiNode) floatsAt(step.netSendBuffer(0))[entry] = weight;
    }

    SHUNT_INLINE void collect(u32 entry) const {
        const Arguments& a = step.a;
        const TokenRecord record = a.plan.records[entry / S::kTopK];
        const u32 forwarder = entry / S::kTopK < step.start(kArriving, 0) ? step.rank() : record.via;
        if (a.plan.topKRecords[entry].slot >= 0)
            a.givenWeights[entry] = weightsAt(forwarder, record.channel)[record.token * S::kTopK + entry % S::kTopK];
    }

    SHUNT_INLINE float* weightsAt(u32 forwarder, u32 channel) const {
        return floatsAt(metadataAt(step, forwarder, channel).base +
                        step.columnFor(forwarder, 0) * step.a.staging.columnBytes);
    }

    static SHUNT_INLINE float* floatsAt(u8* address) {
        return reinterpret_cast<float*>(address);
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) weights(const __grid_constant__ Arguments arguments) {
    awaitEarlierKernels();
    const Step step(arguments, S::kMultiNode, S::kMasks);
    const WeightExchange<S> exchange = {step};
    if (step.failed || step.skips(true) || !step.fitsPlan()) return;

    // The workers do the stage, and then the signalling warp publishes it.
    if (isSignaller() && step.sends()) step.sendHeaders();
    if (__syncthreads_and(isSignaller() || exchange.work(arguments.fromTick)) && isSignaller()) {
        exchange.signal(arguments.fromTick);
    }
}

} // namespace shunt::ht
