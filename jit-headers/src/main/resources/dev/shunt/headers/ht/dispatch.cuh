// High-throughput dispatch, a chunk of tokens a round. The host half is HostDispatch.java.
//
//   export:   a source packs each token once for each other node, and puts it to its forwarder there
//   publish:  a forwarder writes its tokens into its own output, and into staging or its local peers' outputs
//   gather:   each rank copies what was published for it into its output
//
// A stage waits for kFilled from its writers, and for kDrained from the last readers of its slot. A zero-copy input
// goes back to its caller only once every local peer has drained it.
#pragma once

#include "ep/scaled_scatter.cuh"
#include "ht/pipeline.cuh"

namespace shunt::ht {

template <typename S>
struct DispatchStages {
    using E = Entry<S>;
    static constexpr u32 kPublish = S::kMultiNode ? 1 : 0;
    static constexpr u32 kGather = kPublish + 1;
    static constexpr u32 kStages = kGather + 1;
    ScatterFor<S> scatter;

    static SHUNT_INLINE bool exports(u32 stage) { return S::kMultiNode && stage == 0; }

    SHUNT_INLINE auto range(u32 stage, const Round<S>& round) const {
        return exports(stage) ? round.ownRecords() : round.records(stage == kPublish ? kCarried : kArriving);
    }

    SHUNT_INLINE bool await(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const ForwardingTable& forwarding = step.a.forwarding;

        // Export needs its slot free at the forwarders, and gather its rows published.
        if (exports(stage)) return step.awaitEach(forwarding.forwarders, forwarding.nodes, kDrained, round.reused());
        if (stage == kGather) return round.paths.allZeroCopy || step.awaitLocalPeers(kFilled, round.index + 1);

        // Publish needs the imported rows, and its slot free on this node.
        const bool imported =
            !S::kMultiNode || step.awaitEach(forwarding.sources + 1, forwarding.channels - 1, kFilled, round.index + 1);
        return step.awaitLocalPeers(kDrained, round.reused()) && imported;
    }

    SHUNT_INLINE void describe(u32 stage, const Round<S>& round, bool present, TokenRecord record,
                               const TopKRecord& entry) {
        if (exports(stage)) return describeExport(round, present, record, entry);
        writeTopK(round.step, present, rankOf(entry) == round.step.rank(), entry);
        if (stage == kPublish) {
            describePublish(round, present, record, entry);
        } else {
            describeGather(round, present, record, entry);
        }
    }

    // Rows that peers are still to read stay in L2: those in staging, or else the zero-copy input.
    SHUNT_INLINE void move(u32 stage, const Span<S>& tile, const PeerPaths& paths, const RowArguments& tensors) {
        constexpr u32 kInFlight = S::kExpertMajor && !S::kScaled ? 6 : 4; // by measurement
        if (stage == kGather || paths.allZeroCopy) {
            scatter.template run<Reuse::kSoon, Reuse::kNone, kInFlight>(tile, paths.aligned, tensors);
        } else {
            scatter.template run<Reuse::kNone, Reuse::kSoon>(tile, paths.aligned, tensors);
        }
    }

    SHUNT_INLINE void signal(u32 stage, const Round<S>& round) const {
        const Step& step = round.step;
        const ForwardingTable& forwarding = step.a.forwarding;
        if (exports(stage)) {
            // Put the packed rows, and say that they have come.
            Step::forEachLane(forwarding.nodes, [&](u32 node) {
                round.send(forwarding.forwarders[node], node, forwarding.channelsThere[node],
                           step.a.plan.exported[round.index * forwarding.nodes + node]);
            });
            return;
        }

        // Tell the local peers, and after publishing, the sources whose slots are free again.
        step.tellLocalPeers(stage == kPublish ? kFilled : kDrained, round.index + 1);
        if (S::kMultiNode && stage == kPublish) round.acknowledge(forwarding.sources, forwarding.channels);
    }

private:
    static SHUNT_INLINE u32 rankOf(const TopKRecord& entry) {
        return entry.slot >= 0 ? entry.route.rank() : Route::kNone;
    }

    // Whether the entry is the first of its token to have a slot on its rank.
    static SHUNT_INLINE bool leadsOnRank(const TopKRecord& entry) {
        return E::countEarlier(E::matching(rankOf(entry))) == 0 && entry.slot >= 0;
    }

    SHUNT_INLINE void describeExport(const Round<S>& round, bool present, TokenRecord record, const TopKRecord& entry) {
        const Step& step = round.step;

        // The token's first entry for each other node packs it.
        const u32 node = entry.route.exists() ? step.peer(entry.route.rank()).node : step.a.forwarding.node;
        u8* destination = nullptr;
        if (E::countEarlier(E::matching(node)) == 0 && node != step.a.forwarding.node) {
            destination =
                step.netSendBuffer(node) + round.packed(step.a.plan.origins[record.token * S::kTopK + E::k()].position);
        }
        scatter.describe(present, Source<S>::ofToken(step.a.tensors, record.token),
                         Destination<S>::onWire(destination));
    }

    SHUNT_INLINE void describePublish(const Round<S>& round, bool present, TokenRecord record,
                                      const TopKRecord& entry) {
        const Step& step = round.step;
        const bool leads = leadsOnRank(entry);
        const bool forwarded = S::kMultiNode && record.channel != 0;
        const bool pushed = step.header() & kPushed;
        u8* output = entry.slot >= 0 ? round.paths.offered[entry.route.rank()] : nullptr;
        const bool scalesApart = S::kScaled && output != nullptr && entry.route.rank() != step.rank();
        const bool stages = leads && (output == nullptr ? forwarded || !isZeroCopy(step.header()) : scalesApart);
        const auto staging = E::where(stages), whole = E::where(stages && !scalesApart);
        const bool firstToStage = E::k() == lowestBit(whole != 0 ? whole : staging);

        // Stage the row, or else write it straight into an output that is offered.
        Destination<S> destination;
        if (stages && (pushed || firstToStage)) {
            destination = Destination<S>::onWire(
                round.stagedRow(pushed ? entry.route.rank() : step.rank(), round.paths.columns[step.rank()], record));
        }
        if (scalesApart && (S::kExpertMajor || leads)) { // a peer lays out its scales itself, from staging
            destination = {true, output + u64(entry.slot) * S::kRowBytes, destination.scales};
        } else if (output != nullptr && (S::kExpertMajor || leads)) {
            destination = Destination<S>::ofSlot(step.a.tensors, output, entry.slot);
        }
        scatter.describe(present,
                         forwarded ? Source<S>::onWire(step.netReceiveBuffer(record.channel) + round.packed(record.via))
                                   : Source<S>::ofToken(step.a.tensors, record.token),
                         destination);
    }

    SHUNT_INLINE void describeGather(const Round<S>& round, bool present, TokenRecord record, const TopKRecord& entry) {
        const Step& step = round.step;
        const PeerPaths& paths = round.paths;
        const u32 forwarder = record.via;

        // Read the row where its forwarder left it, unless that has delivered it, and so staged only any scales.
        const bool delivered = paths.says(forwarder, kDirect) && offersOutput<S>(step.header(), step.a.offer);
        const bool wanted = (S::kExpertMajor ? entry.slot >= 0 : leadsOnRank(entry)) && (S::kScaled || !delivered);
        const u32 holder = paths.says(forwarder, kPushed) ? step.rank() : forwarder;
        const RowArguments& tensors = step.a.tensors;
        Source<S> source = record.channel == 0 && !paths.says(forwarder, kStaged)
                               ? Source<S>::ofPeerInput(step, forwarder, paths.zeroCopyInputs[forwarder], record.token)
                               : Source<S>::onWire(round.stagedRow(holder, paths.columns[forwarder], record));
        if (S::kScaled && delivered) source.row = nullptr;
        scatter.describe(present, source, Destination<S>::ofSlot(tensors, tensors.output, entry.slot).onlyIf(wanted));
    }

    static SHUNT_INLINE void writeTopK(const Step& step, bool present, bool here, const TopKRecord& entry) {
        const ReceivedTopK& receivedTopK = step.a.receivedTopK;
        if constexpr (S::kExpertMajor) {
            if (here) receivedTopK.write(entry.slot, entry.route.localExpert(), entry.weight);
        } else {
            const auto entries = E::where(here);
            const u32 index = E::from(lowestBit(entries), entry.slot) * S::kTopK + E::k();
            if (present && entries != 0) {
                here ? receivedTopK.write(index, entry.route.localExpert(), entry.weight) : receivedTopK.clear(index);
            }
        }
        __syncwarp();
    }
};

// What no token fills: the padding of each expert's rows, and the ids past the total.
template <typename S>
SHUNT_INLINE void fillGaps(const Step& step) {
    const Arguments& a = step.a;
    const auto filled = [&] { return min(a.plan.summary->total, a.capacity); };
    if constexpr (S::kExpertMajor) {
#pragma unroll 1
        for (u32 gap = warpIndex() * gridDim.x + blockIdx.x; gap < a.localExperts * (a.alignment - 1);
             gap += kWorkerWarps * gridDim.x) {
            const u32 expert = gap % a.localExperts;
            const u32 row = a.plan.counts[expert] + gap / a.localExperts;
            if (row >= a.plan.paddedCounts[expert]) continue;
            const u32 slot = a.plan.offsets[expert] + row;
            a.receivedTopK.clear(slot);
            ScatterFor<S>::clear(a.tensors, slot);
        }
        if (a.receivedTopK.idBytes == 0) return;
        const u32 first = filled();
        Step::forEachOfGrid(a.rows - first, [&](u64 index) { a.receivedTopK.setId(first + index, -1); });
    } else if (a.receivedTopK.isWanted()) {
        const u64 first = u64(filled()) * S::kTopK;
        Step::forEachOfGrid(u64(a.rows) * S::kTopK - first, [&](u64 index) { a.receivedTopK.clear(first + index); });
    }
}

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) dispatch(const __grid_constant__ Arguments arguments) {
    __shared__ PeerPaths paths;
    __shared__ DispatchStages<S> stages;

    // Read the lane's state and the plan.
    awaitEarlierKernels();
    prefetchTables(arguments);
    prefetchRecords<S>(arguments);
    const Step step(arguments, S::kMultiNode, S::kMasks);

    // Move the rows, and then fill what no token does.
    if (step.failed || step.skips(true) || !step.fitsPlan()) return;
    Pipeline<S, DispatchStages<S>>{step, paths, stages}.run();
    if (arguments.toTick == ~0u && !isSignaller()) fillGaps<S>(step);
}

} // namespace shunt::ht
