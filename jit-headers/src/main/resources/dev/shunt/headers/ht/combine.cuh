// High-throughput combine, a chunk of tokens a round. The host half is HostCombine.java.
//
//   partial:    an expert rank sums its rows of a token, and pushes that to the token's forwarder on its node
//   sum node:   the forwarder adds its node's partial sums, and puts the result to the source
//   sum nodes:  the source adds its nodes' sums
//
// If an expert rank's output is zero-copy, the forwarder computes the same partial sum from it. Sums are made in top-k,
// rank and node order, so the path never shows in the result. Stages wait for one another as dispatch's do.
#pragma once

#include "ep/compressing_reduce.cuh"
#include "ht/pipeline.cuh"

namespace shunt::ht {

template <typename S>
struct CombineStages {
    using E = Entry<S>;
    static constexpr u32 kPartial = 0;
    static constexpr u32 kSumNode = 1;
    static constexpr u32 kStages = S::kMultiNode ? 3 : 2;
    ReduceFor<S> reduce;

    static SHUNT_INLINE bool sumsNodes(u32 stage) { return S::kMultiNode && stage == 2; }

    SHUNT_INLINE auto range(u32 stage, const Round<S>& round) const {
        if (stage == kPartial && isZeroCopy(round.step.header())) return typename Round<S>::Range{};
        return sumsNodes(stage) ? round.ownRecords() : round.records(stage == kPartial ? kArriving : kCarried);
    }

    SHUNT_INLINE bool await(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const ForwardingTable& forwarding = step.a.forwarding;

        // The last stage needs every node's sum, and the first a free slot.
        if (sumsNodes(stage)) return step.awaitEach(forwarding.forwarders, forwarding.nodes, kFilled, round.index + 1);
        if (stage == kPartial) return step.awaitLocalPeers(kDrained, round.reused());

        // The node's sum needs its partial sums, and a free slot at the sources.
        const bool hasRoom =
            !S::kMultiNode || step.awaitEach(forwarding.sources, forwarding.channels, kDrained, round.reused());
        return (round.paths.allZeroCopy || step.awaitLocalPeers(kFilled, round.index + 1)) && hasRoom;
    }

    SHUNT_INLINE void describe(u32 stage, const Round<S>& round, bool present, TokenRecord record,
                               const TopKRecord& entry) {
        if (sumsNodes(stage)) {
            describeToken(round, present, record, entry);
        } else if (stage == kPartial) {
            describePartial(round, present, record, entry);
        } else {
            describeNodeSum(round, present, record, entry);
        }
    }

    SHUNT_INLINE void move(u32 stage, const Span<S>& tile, const PeerPaths& paths, const RowArguments& tensors) {
        const Rows sums = S::kMultiNode && stage == kSumNode ? Rows::kNodeSums : Rows::kTokens;
        reduce.run(stage == kPartial ? Rows::kPartials : sums, tile, paths.aligned, tensors);
    }

    SHUNT_INLINE void signal(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const ForwardingTable& forwarding = step.a.forwarding;

        // Tell whoever waits for this stage.
        if (sumsNodes(stage)) return round.acknowledge(forwarding.forwarders, forwarding.nodes);
        step.tellLocalPeers(stage == kPartial ? kFilled : kDrained, round.index + 1);
        if (!S::kMultiNode || stage == kPartial) return;

        // Put the node's sums to their sources.
        Step::forEachLane(forwarding.channels, [&](u32 channel) {
            round.send(forwarding.sources[channel], channel, step.returnBuffer(channel),
                       step.a.plan.imported[round.index * forwarding.channels + channel]);
        });
    }

private:
    static SHUNT_INLINE Term termOf(const Step& step, const u8* rows, const TopKRecord& entry) {
        return {rows + i64(entry.slot) * S::kRowBytes, S::kExpertMajor && step.a.weighted ? entry.weight : 1.0f, 0};
    }

    static SHUNT_INLINE u32 flagsOfOwnRows(const Step& step) {
        return S::kCompresses || step.a.hasFewSms ? Term::kPrefetched : 0;
    }

    SHUNT_INLINE void describePartial(const Round<S>& round, bool present, TokenRecord record,
                                      const TopKRecord& entry) {
        const Step& step = round.step;
        const auto here = E::where(entry.route.rank() == step.rank());
        const u32 partial = E::from(lowestBit(here), entry.route.partial());
        const auto counted = E::where(entry.slot >= 0 && (S::kExpertMajor || entry.route.leads()));
        Term term = termOf(step, step.a.tensors.input, entry);
        term.flags = flagsOfOwnRows(step);
        reduce.describe(present, counted, E::countEarlier(counted), term,
                        round.stagedRow(record.via, step.columnFor(step.rank(), partial), record));
    }

    SHUNT_INLINE void describeNodeSum(const Round<S>& round, bool present, TokenRecord record,
                                      const TopKRecord& entry) {
        const Step& step = round.step;

        // Each term is a row of a zero-copy output, or a partial sum in staging.
        const u8* rows = entry.slot >= 0 ? round.paths.zeroCopyInputs[entry.route.rank()] : nullptr;
        Term term = termOf(step, rows, entry);
        const u32 column = step.columnFor(entry.slot >= 0 ? entry.route.rank() : 0, entry.route.partial());
        if (rows == nullptr) term.row = round.stagedRow(step.rank(), column, record);
        if (S::kDiscardsPartials && rows == nullptr) term.flags = Term::kStaged;
        if (entry.route.rank() == step.rank()) term.flags = flagsOfOwnRows(step);

        // On one node the sum is the result. Otherwise it waits here, or is packed for its source.
        u8* destination = step.a.tensors.output + u64(record.token) * S::kRowBytes;
        if constexpr (S::kMultiNode) {
            destination = record.channel == 0 ? nodeSum(round, record)
                                              : step.netSendBuffer(record.channel) + round.packed(record.via);
        }
        reduce.describeSum(present, entry.slot >= 0 ? entry.route.rank() : Route::kNone, rows == nullptr, term,
                           destination);
    }

    SHUNT_INLINE void describeToken(const Round<S>& round, bool present, TokenRecord record, const TopKRecord& entry) {
        const Step& step = round.step;
        const u32 node = entry.route.exists() ? step.peer(entry.route.rank()).node : Route::kNone;
        const u8* row = nodeSum(round, record);
        if (entry.route.exists() && node != step.a.forwarding.node) {
            row =
                step.returnedFrom(node) + round.packed(step.a.plan.origins[record.token * S::kTopK + E::k()].position);
        }
        reduce.describeSum(present, node, true, {row}, step.a.tensors.output + u64(record.token) * S::kRowBytes);
    }

    // Where the sum over this rank's own node waits for the others.
    static SHUNT_INLINE u8* nodeSum(const Round<S>& round, const TokenRecord& record) {
        const Step& step = round.step;
        return step.staged(step.rank(), step.a.staging.nodeSumsOffset + round.packed(round.offsetOf(record)));
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) combine(const __grid_constant__ Arguments arguments) {
    __shared__ PeerPaths paths;
    __shared__ CombineStages<S> stages;

    // Read the lane's state and the plan.
    awaitEarlierKernels();
    prefetchTables(arguments);
    prefetchRecords<S>(arguments);
    const Step step(arguments, S::kMultiNode, S::kMasks);

    if (step.failed || step.skips(true) || !step.fitsPlan()) return;

    // Start the experts' output on its way to L2.
    if (isSignaller() && step.sends()) {
        constexpr u32 kHeadStartBytes = 128 << 10; // about what memory can give each SM before the first sums begin
        const u32 rows = min(arguments.rows, arguments.plan.summary->total);
        prefetchInput(arguments.tensors.input, Span<S>::ofBlock(rows), kHeadStartBytes);
    }

    // Sum the rows.
    Pipeline<S, CombineStages<S>>{step, paths, stages}.run();
}

} // namespace shunt::ht
