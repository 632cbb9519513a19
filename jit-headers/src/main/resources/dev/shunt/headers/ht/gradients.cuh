// Returns the gradients of the top-k weights to their tokens' sources. The host half is HostGradients.java.
//
//   expert ranks -> forwarders -> [sources on other nodes] -> collect
//
// They are few, so they go whole. It is launched once for each stage, and each gradient has exactly one writer.
#pragma once

#include "ht/step.cuh"

namespace shunt::ht {

// Only a job with internode peers returns any over the network.
enum GradientStage : u32 { kToForwarders, kToSources, kCollect };

template <typename S>
struct GradientReturn {
    const Step& step;

    SHUNT_INLINE bool work(u32 stage) const {
        const ForwardingTable& forwarding = step.a.forwarding;

        // The first stage that reads from peers waits until they are ready.
        if (stage == (S::kMultiNode ? kToSources : kCollect)) {
            if (!step.meetPeers([](u32, u64) {})) return false;
        }
        if (stage == kToForwarders) {
            // Push each received row's gradient to its token's forwarder.
            forEachEntry(kArriving, [&](const TokenRecord& record, const TopKRecord& entry, u32 k) {
                if (entry.slot >= 0) stagedAt(record.via, step.rank(), record, k) = given(entry, k);
            });
        } else if (S::kMultiNode && stage == kToSources) {
            // Pack the node's gradients for each internode source.
            forEachEntry(kCarried, [&](const TokenRecord& record, const TopKRecord& entry, u32 k) {
                if (record.channel != 0)
                    gradientIn(step.netSendBuffer(record.channel), record.token, k) = ofNode(record, entry, k);
            });
        } else {
            // Wait for the other nodes, and write the output.
            if (S::kMultiNode && anyWorker(!step.awaitEach(forwarding.forwarders, forwarding.nodes, kFilled, 1)))
                return false;
            Step::forEachOfGrid(step.a.batch * S::kTopK, [&](u32 index) { collect(index); });
        }
        return true;
    }

    SHUNT_INLINE void signal(u32 stage) const {
        const ForwardingTable& forwarding = step.a.forwarding;
        if (stage == kToForwarders) {
            step.signals.finishSending(kReady);
        } else if (S::kMultiNode && stage == kToSources && step.signals.arrive(kFilled)) {
            Step::forEachLane(forwarding.channels, [&](u32 channel) {
                const u64 bytes = u64(step.a.maxTokens) * S::kTopK * sizeof(float);
                step.put(forwarding.sources[channel], channel, step.returnBuffer(channel), 0, bytes);
            });
        }
    }

private:
    template <typename Action>
    SHUNT_INLINE void forEachEntry(Kind kind, Action action) const {
        const u32 first = step.start(kind, 0) * S::kTopK;
        Step::forEachOfGrid(step.start(kind, step.a.chunks) * S::kTopK - first, [&](u32 index) {
            action(step.a.plan.records[(first + index) / S::kTopK], step.a.plan.topKRecords[first + index],
                   index % S::kTopK);
        });
    }

    // A repeated id's weight was added to its first entry's, so it has the same gradient.
    SHUNT_INLINE void collect(u32 index) const {
        const Arguments& a = step.a;
        const u32 token = index / S::kTopK;
        const u32 k = a.plan.origins[index].first;
        const TopKRecord entry = a.plan.topKRecords[step.recordOf(token) * S::kTopK + k];
        const u32 node = entry.route.exists() ? step.peer(entry.route.rank()).node : a.forwarding.node;
        reinterpret_cast<float*>(a.tensors.output)[index] =
            node == a.forwarding.node ? ofNode({token, 0, 0}, entry, k) : gradientIn(step.returnedFrom(node), token, k);
    }

    SHUNT_INLINE float given(const TopKRecord& entry, u32 k) const {
        return reinterpret_cast<const float*>(
            step.a.tensors.input)[S::kExpertMajor ? entry.slot : entry.slot * S::kTopK + k];
    }

    SHUNT_INLINE float ofNode(const TokenRecord& record, const TopKRecord& entry, u32 k) const {
        if (entry.slot < 0) return 0.0f;
        return entry.route.rank() == step.rank() ? given(entry, k)
                                                 : stagedAt(step.rank(), entry.route.rank(), record, k);
    }

    SHUNT_INLINE float& stagedAt(u32 forwarder, u32 writer, const TokenRecord& record, u32 k) const {
        return gradientIn(step.staged(forwarder, step.columnFor(writer, 0) * step.a.staging.columnBytes),
                          record.channel * step.a.maxTokens + record.token, k);
    }

    static SHUNT_INLINE float& gradientIn(u8* netBuffer, u32 token, u32 k) {
        return reinterpret_cast<float*>(netBuffer)[token * S::kTopK + k];
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) gradients(const __grid_constant__ Arguments arguments) {
    awaitEarlierKernels();
    const Step step(arguments, S::kMultiNode, S::kMasks);
    const GradientReturn<S> gradients = {step};

    if (step.failed || step.skips(true)) return;

    // The workers do the stage, and then the signalling warp publishes it.
    if (isSignaller() && step.sends()) step.sendHeaders();
    if (__syncthreads_and(isSignaller() || gradients.work(arguments.fromTick)) && isSignaller()) {
        gradients.signal(arguments.fromTick);
    }
}

} // namespace shunt::ht
