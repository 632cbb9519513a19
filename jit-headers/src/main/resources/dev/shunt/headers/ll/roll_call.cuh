// With masking, this runs between an operation's send and its complete, and does all the waiting. It decides once, for
// every block that follows, which peers are absent. The host half is HostRollCall.java.
#pragma once

#include "ep/step.cuh"

namespace shunt::ll {

using namespace ep;

enum Standing : u32 { kActive, kLate, kLost, kLeftOut };

// In pinned host memory, and followed by each rank's standing. The host half is Membership.java.
struct Membership {
    u64 era; // counts from 1, and grows at each readmission

    SHUNT_INLINE u64* standingOf(u32 rank) { return reinterpret_cast<u64*>(this + 1) + rank; }
};

// What the group's own signals mean. They serve all its lanes.
constexpr Signal kEvicts = kDone;   // the era in which the peer masked this rank
constexpr Signal kExcused = kReady; // changes whenever the peer has waited long for a third rank

// A rank whose process has stood still for this many deadlines blames itself.
constexpr u32 kStallDeadlines = 4;

struct RollCallArguments {
    Frame frame;
    SignalArguments group;
    Membership* membership;
    u32 awaitsRows;
};

struct RollCall {
    struct Shared {
        u64 startNs;
        u32 excused;
    };

    const RollCallArguments& a;
    const Signals lane;
    const Signals group;
    Shared& shared;

    struct Peer {
        u32 rank;
        bool open;
        u32 standing; // a verdict, which stands only after one more look
        u32 firstExcuse;
    };

    SHUNT_INLINE void run() const {
        constexpr u32 kPeersPerThread = kMaxRanks / kThreads;
        constexpr u32 kSpinsPerCheck = 128;
        Peer peers[kPeersPerThread];
#pragma unroll
        for (u32 i = 0; i < kPeersPerThread; ++i) peers[i] = meet(threadIdx.x + i * kThreads);
        u64 startAwakeNs = 0;
#pragma unroll 1
        for (u32 spins = 1;; ++spins) {
            bool open = false;
#pragma unroll
            for (Peer& peer : peers) open |= peer.open = peer.open && !settle(peer);
            if (!open) return;
            if (spins % kSpinsPerCheck != 0) continue;
            if (spins == kSpinsPerCheck) startAwakeNs = lane.watch.awakeNs();
            if (!mayGoOn(nowNs() - shared.startNs)) return;
            const u64 waitedNs = lane.watch.awakeNs() - startAwakeNs;
            if (waitedNs > lane.watch.timeoutNs / 2 && atomicExch(&shared.excused, 1) == 0) sendExcuses();
#pragma unroll
            for (Peer& peer : peers) {
                if (peer.open) peer.standing = judge(peer, waitedNs);
            }
        }
    }

private:
    SHUNT_INLINE Peer meet(u32 rank) const {
        if (rank >= lane.a.ranks || lane.a.absent[rank]) return {rank, false};
        const u32 standing = loadRelaxed(a.membership->standingOf(rank));
        if (standing == kActive) return {rank, rank != lane.a.rank, kActive, u32(group.peek(rank, kExcused))};
        rank == lane.a.rank ? retire(kEvicted, rank) : mask(rank, standing);
        return {rank, false};
    }

    // True once there is nothing more to wait for from the peer.
    SHUNT_INLINE bool settle(const Peer& peer) const {
        if (group.peek(peer.rank, kEvicts) >= group.epoch) return retire(kEvicted, peer.rank), true;
        u64 unused;
        if (lane.peek(peer.rank, kReady) >= lane.epoch &&
            (!lane.readNote(peer.rank, unused) || !a.awaitsRows || lane.peek(peer.rank, kRows) >= lane.epoch)) {
            return lane.watch.countWait(peer.rank, shared.startNs), true;
        }
        if (peer.standing != kActive) mask(peer.rank, peer.standing);
        return peer.standing != kActive;
    }

    SHUNT_INLINE bool mayGoOn(u64 elapsedNs) const {
        if (elapsedNs > kStallDeadlines * lane.watch.timeoutNs) retire(kStalled, lane.a.rank);
        return lane.watch.checkNotAborted(lane.operation, lane.a.rank) && !lane.watch.hasFailed();
    }

    // A peer that waited out a third rank in the last operation is a whole deadline behind, through no fault of its
    // own.
    SHUNT_INLINE u32 judge(const Peer& peer, u64 waitedNs) const {
        const u32 deadlines = u32(group.peek(peer.rank, kExcused)) == peer.firstExcuse ? 1 : 2;
        if (lane.watch.isGone(peer.rank)) return kLost;
        return waitedNs > deadlines * lane.watch.timeoutNs ? kLate : loadRelaxed(a.membership->standingOf(peer.rank));
    }

    SHUNT_INLINE void sendExcuses() const {
#pragma unroll 1
        for (u32 peer = 0; peer < lane.a.ranks; ++peer) {
            if (peer != lane.a.rank && !lane.a.absent[peer]) group.raiseTo(peer, kExcused, nowNs());
        }
    }

    SHUNT_INLINE void mask(u32 peer, u32 standing) const {
        lane.a.absent[peer] = 1;
        storeRelease(a.membership->standingOf(peer), standing);
        group.raise(peer, kEvicts);
    }

    SHUNT_INLINE void retire(FaultKind kind, u32 by) const {
        storeRelease(a.membership->standingOf(lane.a.rank), kLeftOut);
        lane.watch.fail({kind, lane.operation, by, 0, 0});
    }
};

// One block.
template <bool kAnyFar>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) rollCall(const __grid_constant__ RollCallArguments a) {
    __shared__ RollCall::Shared shared;
    awaitEarlierKernels();
    if (threadIdx.x == 0) shared = {nowNs(), 0};
    const Frame& frame = a.frame;
    if (__syncthreads_or(frame.watch.hasFailed())) return;
    const u64 era = threadIdx.x < frame.signals.ranks ? loadRelaxed(&a.membership->era) : 0;
    RollCall{a,
             {frame.signals, frame.watch, frame.signals.own->epoch, frame.operation, kAnyFar, false},
             {a.group, frame.watch, era, frame.operation, kAnyFar, false},
             shared}
        .run();
}

} // namespace shunt::ll
