// High-throughput dispatch. A source exports a token once to each far node. On every node its agent then publishes it:
// into its own output, and to the neighbours that want it, which gather it into theirs.
#pragma once

#include "ep/scaled_scatter.cuh"
#include "ht/pipeline.cuh"

namespace shunt::ht {

template <typename S>
struct DispatchStages {
    using E = Entry<S>;
    static constexpr u32 kPublish = S::kAnyFar ? 1 : 0;
    static constexpr u32 kGather = kPublish + 1;
    static constexpr u32 kStages = kGather + 1;
    ScatterFor<S> scatter;

    static SHUNT_INLINE bool exports(u32 stage) { return S::kAnyFar && stage == 0; }

    SHUNT_INLINE auto range(u32 stage, const Round<S>& round) const {
        return exports(stage) ? round.ownVisits() : round.visits(stage == kPublish ? kCarried : kArriving);
    }

    SHUNT_INLINE bool await(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const Rails& rails = step.a.rails;
        if (exports(stage)) return step.awaitEach(rails.forwarders, rails.nodes, kDrained, round.reused());
        if (stage == kGather) return round.links.allLend || step.awaitNeighbours(kFilled, round.index + 1);
        const bool imported =
            !S::kAnyFar || step.awaitEach(rails.sources + 1, rails.streams - 1, kFilled, round.index + 1);
        return step.awaitNeighbours(kDrained, round.reused()) && imported;
    }

    SHUNT_INLINE void describe(u32 stage, const Round<S>& round, bool present, Visit visit, const Leg& leg) {
        if (exports(stage)) return describeExport(round, present, visit, leg);
        const u32 rank = leg.slot >= 0 ? leg.route.rank() : Route::kNone;
        const bool leads = E::countEarlier(E::matching(rank)) == 0 && leg.slot >= 0;
        label(round.step, present, rank == round.step.rank(), leg);
        if (stage == kPublish) {
            describePublish(round, present, visit, leg, leads);
        } else {
            describeGather(round, present, visit, leg, leads);
        }
    }

    // Rows that peers are still to read stay in L2: those in staging, or else the lent input.
    SHUNT_INLINE void move(u32 stage, const Span<S>& tile, const Links& links, const Cargo& cargo) const {
        constexpr u32 kInFlight = S::kExpertMajor && !S::kScaled ? 6 : 4; // by measurement
        if (stage == kGather || links.allLend) {
            scatter.template run<Reuse::kSoon, Reuse::kNone, kInFlight>(tile, links.aligned, cargo);
        } else {
            scatter.template run<Reuse::kNone, Reuse::kSoon>(tile, links.aligned, cargo);
        }
    }

    SHUNT_INLINE void signal(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const Rails& rails = step.a.rails;
        if (exports(stage)) {
            Step::forEachLane(rails.nodes, [&](u32 node) {
                round.send(rails.forwarders[node], node, rails.streamsThere[node],
                           step.a.plan.exported[round.index * rails.nodes + node]);
            });
            return;
        }
        step.tellNeighbours(stage == kPublish ? kFilled : kDrained, round.index + 1);
        if (S::kAnyFar && stage == kPublish) round.acknowledge(rails.sources, rails.streams);
    }

private:
    SHUNT_INLINE void describeExport(const Round<S>& round, bool present, Visit visit, const Leg& leg) {
        const Step& step = round.step;
        const u32 node = leg.route.exists() ? step.peer(leg.route.rank()).node : step.a.rails.node;
        u8* destination = nullptr;
        if (E::countEarlier(E::matching(node)) == 0 && node != step.a.rails.node) {
            destination =
                step.outBox(node) + round.packed(step.a.plan.origins[visit.token * S::kTopK + E::k()].position);
        }
        scatter.describe(present, Source<S>::ofToken(step.a.cargo, visit.token), Destination<S>::onWire(destination));
    }

    SHUNT_INLINE void describePublish(const Round<S>& round, bool present, Visit visit, const Leg& leg, bool leads) {
        const Step& step = round.step;
        const bool forwarded = S::kAnyFar && visit.stream != 0;
        const bool pushed = step.note() & kPushed;
        u8* output = leg.slot >= 0 ? round.links.offered[leg.route.rank()] : nullptr;
        const bool stages = leads && output == nullptr && (forwarded || !isLent(step.note()));
        const bool firstToStage = E::countEarlier(E::where(stages)) == 0;
        Destination<S> destination;
        if (output != nullptr && (S::kExpertMajor || leads)) {
            destination = Destination<S>::ofSlot(step.a.cargo, output, leg.slot);
        } else if (stages && (pushed || firstToStage)) {
            destination = Destination<S>::onWire(
                round.stagedRow(pushed ? leg.route.rank() : step.rank(), columnOf(step, step.rank()), visit));
        }
        scatter.describe(present,
                         forwarded ? Source<S>::onWire(step.inBox(visit.stream) + round.packed(visit.via))
                                   : Source<S>::ofToken(step.a.cargo, visit.token),
                         destination);
    }

    SHUNT_INLINE void describeGather(const Round<S>& round, bool present, Visit visit, const Leg& leg, bool leads) {
        const Step& step = round.step;
        const Links& links = round.links;
        const u32 agent = visit.via;
        const bool delivered = links.says(agent, kDirect) && step.a.offer != kNoPlace;
        const bool wanted = !delivered && (S::kExpertMajor ? leg.slot >= 0 : leads);
        const u32 holder = links.says(agent, kPushed) ? step.rank() : agent;
        const Cargo& cargo = step.a.cargo;
        scatter.describe(present,
                         visit.stream == 0 && !links.says(agent, kStaged)
                             ? Source<S>::lentBy(step, agent, links.lent[agent], visit.token)
                             : Source<S>::onWire(round.stagedRow(holder, columnOf(step, agent), visit)),
                         wanted ? Destination<S>::ofSlot(cargo, cargo.output, leg.slot) : Destination<S>{});
    }

    static SHUNT_INLINE u32 columnOf(const Step& step, u32 agent) {
        return step.a.staging.mirrored ? step.peer(agent).seat : 0;
    }

    static SHUNT_INLINE void label(const Step& step, bool present, bool here, const Leg& leg) {
        const Labels& labels = step.a.labels;
        if constexpr (S::kExpertMajor) {
            if (here && labels.weights != nullptr) labels.weights[leg.slot] = leg.weight;
        } else {
            const u32 entries = E::where(here);
            const u32 index = E::from(__ffs(entries) - 1, leg.slot) * S::kTopK + E::k();
            if (present && entries != 0 && labels.weights != nullptr) {
                here ? labels.write(index, leg.route.localExpert(), leg.weight) : labels.clear(index);
            }
        }
        __syncwarp();
    }
};

// What no token fills: the padding of each expert's rows, or the ids past the total.
template <typename S>
SHUNT_INLINE void fillGaps(const Step& step) {
    const Arguments& a = step.a;
    if constexpr (S::kExpertMajor) {
#pragma unroll 1
        for (u32 gap = warpIndex() * gridDim.x + blockIdx.x; gap < a.localExperts * (a.alignment - 1);
             gap += kWorkerWarps * gridDim.x) {
            const u32 expert = gap % a.localExperts;
            const u32 row = a.plan.counts[expert] + gap / a.localExperts;
            if (row >= a.plan.paddedCounts[expert]) continue;
            const u32 slot = a.plan.offsets[expert] + row;
            if (a.labels.weights != nullptr) a.labels.weights[slot] = 0.0f;
            ScatterFor<S>::clear(a.cargo, slot);
        }
    } else if (a.labels.weights != nullptr) {
        const u64 filled = u64(min(a.plan.summary->total, a.capacity)) * S::kTopK;
        Step::forEachOfGrid(u64(a.rows) * S::kTopK - filled, [&](u64 index) { a.labels.clear(filled + index); });
    }
}

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments arguments) {
    __shared__ Links links;
    __shared__ DispatchStages<S> stages;
    awaitEarlierKernels();
    prefetchTables(arguments);
    prefetchVisits<S>(arguments);
    const Step step(arguments, S::kAnyFar);

    if (step.failed || !step.fitsPlan()) return;
    Pipeline<S, DispatchStages<S>>{step, links, stages}.run();
    if (arguments.toTick == ~0u && !isSignaller()) fillGaps<S>(step);
}

} // namespace shunt::ht
