// With masking, this comes before `route` and after every operation, and is where ranks are masked. The host half is
// HostStepBarrier.java.
//
//   before route:  barrier -> barrier, with each rank's view -> choose forwarders
//   afterwards:    void the operation, if it was given up -> barrier
//
// A rank's *view* is the ranks that it has masked. A plan is made only among ranks whose views agree, and holds for
// that view alone. Between barriers nothing is masked: a wait that fails, or whose peer has gone on to the barrier,
// gives the operation up. One that ends well has used only what sound ranks published, so ranks need not agree on which
// did.
#pragma once

#include "ep/mask_barrier.cuh"
#include "ht/step.cuh"

namespace shunt::ht {

enum BarrierPlace : u32 { kBeforeRoute, kAfterRoute, kAfterRows };

// What the lane's signals that only low latency uses mean here.
constexpr Signal kArrived = kDone;
constexpr Signal kView = kRows;

// An output of an operation that was given up, and the byte that fills it.
struct Fill {
    u8* address;
    u64 bytes;
    u32 value;
};

struct BarrierArguments {
    Arguments step;
    SignalArguments group;
    RankMask* mask;
    Fill fills[2];
    u32 place;
};

struct Arrivals {
    const Signals& lane;

    SHUNT_INLINE bool haveCome(u32 peer, bool&) const { return lane.peek(peer, kArrived) >= lane.epoch; }

    // So that it gives up whatever it is in.
    SHUNT_INLINE void onMasked(u32 peer) const { lane.raiseTo(peer, kArrived, lane.epoch + kEpochsPerBarrier); }
};

// Its methods are for all workers of the one block.
struct StepBarrier {
    const BarrierArguments& b;
    const Step& step;
    u64& digest; // in shared memory
    u64 epoch;

    // False if this rank has failed, or has itself been masked.
    SHUNT_INLINE bool pass(bool tellsView) {
        const Signals lane = {step.signals.a,         step.signals.guard,     epoch,
                              step.signals.operation, step.signals.multiNode, true};
        const u64 view = own().view;
        forEachPresent([&](u32 peer) {
            if (tellsView) lane.raiseTo(peer, kView, view);
            lane.raise(peer, kArrived);
        });
        if (threadIdx.x == 0) own().epoch = epoch, digest = 1;
        MaskBarrier<Arrivals> barrier = {lane, b.group, b.mask, {lane}, nowNs(), false};
        barrier.decide();
        __syncwarp();
        const bool failed = anyWorker(barrier.failed);

        forEach(step.ranks(), [&](u32 peer) {
            if (step.isAbsent(peer)) atomicAdd(&digest, mix(mix(peer) ^ peer) << 1);
        });
        syncWorkers();
        if (threadIdx.x == 0) own().view = digest;
        syncWorkers();
        epoch += kEpochsPerBarrier;
        return !failed;
    }

    // This rank's own is among them, as it was before the barrier.
    SHUNT_INLINE bool isViewShared() const {
        bool differs = false;
        forEachPresent([&](u32 peer) { differs |= step.signals.peek(peer, kView) != own().view; });
        return !anyWorker(differs);
    }

    SHUNT_INLINE void chooseForwarders() const {
        const ForwardingTable& table = step.a.forwarding;
        const u32 nobody = step.ranks();
        forEach(table.nodes,
                [&](u32 node) { const_cast<u32&>(table.forwarders[node]) = forwarderOf(step.rank(), node); });
        forEach(step.ranks(), [&](u32 source) {
            const u32 forwarder = forwarderOf(source, table.node);
            const u32 channel = step.peer(source).channel;
            const_cast<u32&>(step.peer(source).forwarder) = forwarder == nobody ? step.rank() : forwarder;
            if (channel != 0) const_cast<u32&>(table.sources[channel]) = forwarder == step.rank() ? source : nobody;
        });
    }

    SHUNT_INLINE void voidOperation() const {
        const Plan& plan = step.a.plan;
#pragma unroll
        for (const Fill& fill : b.fills) {
            forEach(fill.bytes, [&](u64 at) { fill.address[at] = fill.value; });
        }
        forEach(reinterpret_cast<int*>(plan.starts) - plan.counts, [&](u64 index) { plan.counts[index] = 0; });

        // Some blocks may have arrived where others never did.
        forEach(reinterpret_cast<u32*>(plan.origins) - plan.tickets, [&](u64 index) { plan.tickets[index] = 0; });
        forEach(kSignalCount, [&](u64 signal) { own().blocks[signal] = 0; });
        if (threadIdx.x != 0) return;
        plan.views().ofPlan = 0;
        plan.summary->total = 0;
        storeRelease(&b.mask->skippedOperations, loadRelaxed(&b.mask->skippedOperations) + 1);
    }

    SHUNT_INLINE SignalWindow& own() const {
        return *step.a.common.signals.own;
    }

private:
    // The rank of a node with the source's local rank, modulo the node's size; or if that is absent, another. It is
    // `ForwardingTable.forwarderOf`.
    SHUNT_INLINE u32 forwarderOf(u32 source, u32 node) const {
        u32 size = 0, present = 0;
#pragma unroll 1
        for (u32 rank = 0; rank < step.ranks(); ++rank) {
            size += step.peer(rank).node == node;
            present += step.peer(rank).node == node && !step.isAbsent(rank);
        }
        u32 standIn = step.ranks(), skipped = step.peer(source).node % max(present, 1u);
#pragma unroll 1
        for (u32 rank = 0; rank < step.ranks() && !step.isAbsent(source); ++rank) {
            if (step.peer(rank).node != node || step.isAbsent(rank)) continue;
            if (step.peer(rank).localRank == step.peer(source).localRank % size) return rank;
            if (skipped-- == 0) standIn = rank;
        }
        return standIn;
    }

    static SHUNT_INLINE u64 mix(u64 value) {
        const u64 product = value * 0x9e3779b97f4a7c15ull;
        return (product ^ product >> 32) | 1;
    }

    template <typename Action>
    static SHUNT_INLINE void forEach(u64 count, Action action) {
        Step::forEachOfGrid(count, action);
    }

    template <typename Action>
    SHUNT_INLINE void forEachPresent(Action action) const {
        forEach(step.ranks(), [&](u32 peer) {
            if (!step.isAbsent(peer)) action(peer);
        });
    }
};

template <bool kMultiNode>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) stepBarrier(const __grid_constant__ BarrierArguments b) {
    __shared__ u64 digest;
    awaitEarlierKernels();
    const Step step(b.step, kMultiNode, true);
    if (step.failed || isSignaller()) return;
    StepBarrier barrier = {b, step, digest, step.signals.nextBarrier()};
    Views& views = b.step.plan.views();

    // Settle the operation that has ended.
    const bool skipped = anyWorker(barrier.own().skipping != 0);
    if (skipped) barrier.voidOperation();
    if (threadIdx.x == 0 && !skipped && b.place != kAfterRows)
        views.ofPlan = b.place == kAfterRoute ? barrier.own().view : 0;
    if (threadIdx.x == 0) barrier.own().skipping = 0;
    __syncwarp();

    // Meet the peers; before `route` twice, since the first may change their views.
    const u32 passes = b.place == kBeforeRoute ? 2 : 1;
#pragma unroll 1
    for (u32 pass = 0; pass < passes; ++pass) {
        if (!barrier.pass(pass == 1)) return;
    }
    if (b.place != kBeforeRoute) return;

    // Let `route` go ahead among ranks that agree.
    const bool isNew = views.ofForwarding != barrier.own().view;
    if (!barrier.isViewShared()) {
        barrier.own().skipping = 1;
    } else if (isNew) {
        barrier.chooseForwarders();
        views.ofForwarding = barrier.own().view;
    }
}

} // namespace shunt::ht
