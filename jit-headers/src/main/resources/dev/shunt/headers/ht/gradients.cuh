// Brings the gradients of the top-k weights home, the way that combine brings rows. They are few, so they go whole. It
// is launched once for each stage.
#pragma once

#include "ht/step.cuh"

namespace shunt::ht {

// Only a job with far peers returns any over the network.
enum GradientStage : u32 { kToAgents, kToSources, kCollect };

template <typename S>
struct GradientReturn {
    const Step& step;

    SHUNT_INLINE bool work(u32 stage) const {
        const Rails& rails = step.a.rails;
        if (stage == (S::kAnyFar ? kToSources : kCollect)) {
            if (!step.meetPeers([](u32, u64) {})) return false;
        }
        if (stage == kToAgents) {
            forEachLeg(kArriving, [&](const Visit& visit, const Leg& leg, u32 k) {
                if (leg.slot >= 0) stagedAt(visit.via, visit, k) = given(leg, k);
            });
        } else if (S::kAnyFar && stage == kToSources) {
            forEachLeg(kCarried, [&](const Visit& visit, const Leg& leg, u32 k) {
                if (visit.stream != 0) boxed(step.outBox(visit.stream), visit.token, k) = ofNode(visit, leg, k);
            });
        } else {
            if (S::kAnyFar && anyWorker(!step.awaitEach(rails.forwarders, rails.nodes, kFilled, 1))) return false;
            Step::forEachOfGrid(step.a.batch * S::kTopK, [&](u32 index) { collect(index); });
        }
        return true;
    }

    SHUNT_INLINE void signal(u32 stage) const {
        const Rails& rails = step.a.rails;
        if (stage == kToAgents) {
            step.signals.finishSending(kReady);
        } else if (S::kAnyFar && stage == kToSources && step.signals.arrive(kFilled)) {
            Step::forEachLane(rails.streams, [&](u32 stream) {
                const u64 bytes = u64(step.a.maxTokens) * S::kTopK * sizeof(float);
                if (stream != 0) step.put(rails.sources[stream], stream, rails.node, 0, bytes);
                step.signals.raiseRounds(rails.sources[stream], kFilled, 1);
            });
        }
    }

private:
    template <typename Action>
    SHUNT_INLINE void forEachLeg(Kind kind, Action action) const {
        const u32 first = step.start(kind, 0) * S::kTopK;
        Step::forEachOfGrid(step.start(kind, step.a.chunks) * S::kTopK - first, [&](u32 index) {
            action(step.a.plan.visits[(first + index) / S::kTopK], step.a.plan.legs[first + index], index % S::kTopK);
        });
    }

    // A repeated id's weight was added to its first entry's, so it has the same gradient.
    SHUNT_INLINE void collect(u32 index) const {
        const Arguments& a = step.a;
        const u32 token = index / S::kTopK;
        const u32 k = a.plan.origins[index].first;
        const Leg leg = a.plan.legs[step.visitOf(token) * S::kTopK + k];
        const u32 node = leg.route.exists() ? step.peer(leg.route.rank()).node : a.rails.node;
        reinterpret_cast<float*>(a.cargo.output)[index] =
            node == a.rails.node ? ofNode({token, 0, 0}, leg, k) : boxed(step.inBox(node), token, k);
    }

    SHUNT_INLINE float given(const Leg& leg, u32 k) const {
        return reinterpret_cast<const float*>(step.a.cargo.input)[S::kExpertMajor ? leg.slot : leg.slot * S::kTopK + k];
    }

    SHUNT_INLINE float ofNode(const Visit& visit, const Leg& leg, u32 k) const {
        if (leg.slot < 0) return 0.0f;
        return leg.route.rank() == step.rank() ? given(leg, k) : stagedAt(step.rank(), visit, k);
    }

    SHUNT_INLINE float& stagedAt(u32 agent, const Visit& visit, u32 k) const {
        return boxed(step.staged(agent, 0), visit.stream * step.a.maxTokens + visit.token, k);
    }

    static SHUNT_INLINE float& boxed(u8* box, u32 token, u32 k) {
        return reinterpret_cast<float*>(box)[token * S::kTopK + k];
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) gradients(const __grid_constant__ Arguments arguments) {
    awaitEarlierKernels();
    const Step step(arguments, S::kAnyFar);
    const GradientReturn<S> gradients = {step};

    if (step.failed) return;
    if (isSignaller() && step.sends()) step.sendNotes();
    if (__syncthreads_and(isSignaller() || gradients.work(arguments.fromTick)) && isSignaller()) {
        gradients.signal(arguments.fromTick);
    }
}

} // namespace shunt::ht
