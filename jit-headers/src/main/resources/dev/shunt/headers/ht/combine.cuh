// High-throughput combine. Each expert rank pushes its share of a token to the token's agent on its node, or lends its
// output and lets the agent compute the same share. The agent sums its node's shares, and the home its nodes' sums.
#pragma once

#include "ep/compressing_reduce.cuh"
#include "ht/pipeline.cuh"

namespace shunt::ht {

template <typename S>
struct CombineStages {
    using E = Entry<S>;
    static constexpr u32 kShare = 0;
    static constexpr u32 kSumNode = 1;
    static constexpr u32 kStages = S::kAnyFar ? 3 : 2;
    ReduceFor<S> reduce;

    static SHUNT_INLINE bool sumsNodes(u32 stage) { return S::kAnyFar && stage == 2; }

    SHUNT_INLINE auto range(u32 stage, const Round<S>& round) const {
        if (stage == kShare && isLent(round.step.note())) return typename Round<S>::Range{};
        return sumsNodes(stage) ? round.ownVisits() : round.visits(stage == kShare ? kArriving : kCarried);
    }

    SHUNT_INLINE bool await(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const Rails& rails = step.a.rails;
        if (sumsNodes(stage)) return step.awaitEach(rails.forwarders, rails.nodes, kFilled, round.index + 1);
        if (stage == kShare) return step.awaitNeighbours(kDrained, round.reused());
        const bool hasRoom = !S::kAnyFar || step.awaitEach(rails.sources, rails.streams, kDrained, round.reused());
        return (round.links.allLend || step.awaitNeighbours(kFilled, round.index + 1)) && hasRoom;
    }

    SHUNT_INLINE void describe(u32 stage, const Round<S>& round, bool present, Visit visit, const Leg& leg) {
        if (sumsNodes(stage)) {
            describeToken(round, present, visit, leg);
        } else if (stage == kShare) {
            describeShare(round, present, visit, leg);
        } else {
            describeNodeSum(round, present, visit, leg);
        }
    }

    SHUNT_INLINE void move(u32 stage, const Span<S>& tile, const Links& links, const Cargo&) {
        const Rows sums = S::kAnyFar && stage == kSumNode ? Rows::kNodeSums : Rows::kTokens;
        reduce.run(stage == kShare ? Rows::kShares : sums, tile, links.aligned);
    }

    SHUNT_INLINE void signal(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const Rails& rails = step.a.rails;
        if (sumsNodes(stage)) return round.acknowledge(rails.forwarders, rails.nodes);
        step.tellNeighbours(stage == kShare ? kFilled : kDrained, round.index + 1);
        if (!S::kAnyFar || stage == kShare) return;
        Step::forEachLane(rails.streams, [&](u32 stream) {
            round.send(rails.sources[stream], stream, rails.node,
                       step.a.plan.imported[round.index * rails.streams + stream]);
        });
    }

private:
    static SHUNT_INLINE Term termOf(const Step& step, const u8* rows, const Leg& leg) {
        return {rows + i64(leg.slot) * S::kRowBytes, S::kExpertMajor && step.a.weighted ? leg.weight : 1.0f, 0};
    }

    SHUNT_INLINE void describeShare(const Round<S>& round, bool present, Visit visit, const Leg& leg) {
        const Step& step = round.step;
        const u32 here = E::where(leg.route.rank() == step.rank());
        const u32 share = E::from(__ffs(here) - 1, leg.route.share());
        const u32 counted = E::where(leg.slot >= 0 && (S::kExpertMajor || leg.route.leads()));
        reduce.describe(present, counted, E::countEarlier(counted), termOf(step, step.a.cargo.input, leg),
                        round.stagedRow(visit.via, share, visit));
    }

    SHUNT_INLINE void describeNodeSum(const Round<S>& round, bool present, Visit visit, const Leg& leg) {
        const Step& step = round.step;
        const u8* rows = leg.slot >= 0 ? round.links.lent[leg.route.rank()] : nullptr;
        Term term = termOf(step, rows, leg);
        if (rows == nullptr) term.row = round.stagedRow(step.rank(), leg.route.share(), visit);
        u8* destination = step.a.cargo.output + u64(visit.token) * S::kRowBytes;
        if constexpr (S::kAnyFar) {
            destination =
                visit.stream == 0 ? nodeSum(round, visit) : step.outBox(visit.stream) + round.packed(visit.via);
        }
        reduce.describeSum(present, leg.slot >= 0 ? leg.route.rank() : Route::kNone, rows == nullptr, term,
                           destination);
    }

    SHUNT_INLINE void describeToken(const Round<S>& round, bool present, Visit visit, const Leg& leg) {
        const Step& step = round.step;
        const u32 node = leg.route.exists() ? step.peer(leg.route.rank()).node : Route::kNone;
        const u8* row = nodeSum(round, visit);
        if (leg.route.exists() && node != step.a.rails.node) {
            row = step.inBox(node) + round.packed(step.a.plan.origins[visit.token * S::kTopK + E::k()].position);
        }
        reduce.describeSum(present, node, true, {row}, step.a.cargo.output + u64(visit.token) * S::kRowBytes);
    }

    // Where the sum over this rank's own node waits for the others.
    static SHUNT_INLINE u8* nodeSum(const Round<S>& round, const Visit& visit) {
        const Step& step = round.step;
        return step.staged(step.rank(), step.a.staging.nodeSumsOffset + round.packed(round.offsetOf(visit)));
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) combine(const __grid_constant__ Arguments arguments) {
    __shared__ Links links;
    __shared__ CombineStages<S> stages;
    awaitEarlierKernels();
    prefetchTables(arguments);
    prefetchVisits<S>(arguments);
    const Step step(arguments, S::kAnyFar);

    if (step.failed || !step.fitsPlan()) return;
    if (isSignaller() && step.sends()) {
        constexpr u32 kHeadStartBytes = 128 << 10; // about what memory can give each SM before the first sums begin
        const u32 rows = min(arguments.rows, arguments.plan.summary->total);
        prefetchInput(arguments.cargo.input, Span<S>::ofBlock(rows), kHeadStartBytes);
    }
    Pipeline<S, CombineStages<S>>{step, links, stages}.run();
}

} // namespace shunt::ht
