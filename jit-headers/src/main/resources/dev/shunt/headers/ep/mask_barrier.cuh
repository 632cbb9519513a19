// Waits for every peer, and masks those that miss their deadline. The host half is HostMaskBarrier.java.
#pragma once

#include "comm/signals.cuh"
#include "ep/rank_mask.cuh"
#include "ep/shape.cuh"

namespace shunt::ep {

// What the group's own signals mean. They serve all its lanes.
constexpr Signal kEvicts = kDone;     // the generation in which the peer masked this rank
constexpr Signal kExtension = kReady; // changes whenever the peer has waited long for a third rank

// `Answers` has two methods, which take a peer: `haveCome` says whether it has arrived, and may set `failed`;
// `onMasked` follows its masking.
template <typename Answers>
struct MaskBarrier {
    const Signals& lane;
    const SignalArguments& groupSignals;
    RankMask* const rankMask;
    const Answers answers;
    const u64 startNs;
    bool failed; // as far as this worker knows

    // For the workers of the first block.
    SHUNT_INLINE void decide() {
        const u64 generation = threadIdx.x < lane.a.ranks ? loadRelaxed(&rankMask->generation) : 0;
        const Signals group = {groupSignals, lane.guard, generation, lane.operation, lane.multiNode, false};
        Peer peers[kPeersPerWorker] = {};
        forEachPeer(peers, [&](u32 rank, Peer& peer) { peer = meet(group, rank); });

        // Poll until every peer has sent or been masked.
        u64 startAwakeNs = 0;
        bool extended = false;
#pragma unroll 1
        for (u32 spins = 1;; ++spins) {
            bool open = false;
            forEachPeer(peers, [&](u32 rank, Peer& peer) {
                open |= peer.open = peer.open && !settle(group, rank, peer.verdict);
            });
            if (!open) return;

            // Now and then, look at the clock and judge those that are still missing.
            if (spins % kSpinsPerCheck != 0) continue;
            if (spins == kSpinsPerCheck) startAwakeNs = lane.guard.awakeNs();
            failed = !mayGoOn() || !lane.guard.checkNotAborted(lane.operation, lane.a.rank);
            if (failed) return;
            const u64 waitedNs = lane.guard.awakeNs() - startAwakeNs;
            if (waitedNs > lane.guard.timeoutNs / 2 && !extended) askForExtension(group), extended = true;
            forEachPeer(peers, [&](u32 rank, Peer& peer) {
                if (peer.open) peer.verdict = judge(group, rank, peer, waitedNs);
            });
        }
    }

    // The rank's signal to itself that the first block has decided.
    SHUNT_INLINE void announceDecision() const {
        storeReleaseToGrid(&lane.a.own->from(lane.a.rank).epochs[kReady], lane.epoch);
    }

    SHUNT_INLINE bool awaitDecision() {
#pragma unroll 1
        for (u32 spins = 1; lane.peek(lane.a.rank, kReady) < lane.epoch; ++spins) {
            if (spins % kSpinsPerCheck == 0 && !mayGoOn()) return false;
        }
        return true;
    }

private:
    static constexpr u32 kSpinsPerCheck = 128;
    static constexpr u32 kPeersPerWorker = ceilDiv(kMaxRanks, kWorkers);

    struct Peer {
        bool open;
        u8 verdict; // which stands only after one more look
        u32 firstExtension;
    };

    // The peers take turns in the first place, which keeps them in registers though the loop is rolled.
    template <typename Action>
    static SHUNT_INLINE void forEachPeer(Peer (&peers)[kPeersPerWorker], Action action) {
#pragma unroll 1
        for (u32 rank = threadIdx.x; rank < kPeersPerWorker * kWorkers; rank += kWorkers) {
            Peer peer = peers[0];
            action(rank, peer);
#pragma unroll
            for (u32 i = 1; i < kPeersPerWorker; ++i) peers[i - 1] = peers[i];
            peers[kPeersPerWorker - 1] = peer;
        }
    }

    // The rank waits for its own signal too, which says that all its blocks have sent.
    SHUNT_INLINE Peer meet(const Signals& group, u32 rank) {
        if (rank >= lane.a.ranks || lane.isAbsent(rank)) return {false};
        const u32 state = loadRelaxed(rankMask->stateOf(rank));
        if (state == kActive) return {true, kActive, u32(group.peek(rank, kExtension))};
        rank == lane.a.rank ? retire(kEvicted, rank) : mask(group, rank, state);
        return {false};
    }

    // True once there is nothing more to wait for from the peer.
    SHUNT_INLINE bool settle(const Signals& group, u32 peer, u32 verdict) {
        if (group.peek(peer, kEvicts) >= group.epoch) return retire(kEvicted, peer), true;
        if (answers.haveCome(peer, failed)) {
            if (peer != lane.a.rank) lane.guard.countWait(peer, startNs);
            return true;
        }
        if (verdict != kActive) mask(group, peer, verdict);
        return verdict != kActive;
    }

    SHUNT_INLINE bool mayGoOn() {
        if (nowNs() - startNs > kStallDeadlines * lane.guard.timeoutNs) retire(kStalled, lane.a.rank);
        return !lane.guard.hasFailed();
    }

    // A peer that waited out a third rank in the last operation is a whole deadline behind, through no fault of its
    // own.
    SHUNT_INLINE u32 judge(const Signals& group, u32 rank, const Peer& peer, u64 waitedNs) const {
        if (rank == lane.a.rank) return kActive;
        if (lane.guard.isGone(rank)) return kLost;
        const u32 deadlines = u32(group.peek(rank, kExtension)) == peer.firstExtension ? 1 : 2;
        return waitedNs > deadlines * lane.guard.timeoutNs ? kLate : loadRelaxed(rankMask->stateOf(rank));
    }

    SHUNT_INLINE void askForExtension(const Signals& group) const {
#pragma unroll 1
        for (u32 peer = 0; peer < lane.a.ranks; ++peer) {
            if (peer != lane.a.rank && !lane.isAbsent(peer)) group.raiseTo(peer, kExtension, nowNs());
        }
    }

    SHUNT_INLINE void mask(const Signals& group, u32 peer, u32 state) const {
        lane.a.absent[peer] = 1;
        storeRelease(rankMask->stateOf(peer), state);
        group.raise(peer, kEvicts);
        answers.onMasked(peer);
    }

    SHUNT_INLINE void retire(FaultKind kind, u32 by) {
        storeRelease(rankMask->stateOf(lane.a.rank), kLeftOut);
        lane.guard.fail({kind, lane.operation, by, 0, 0});
        failed = true;
    }
};

} // namespace shunt::ep
