// The one wait, its deadline, and how a kernel reports a fault without trapping. The host half is Watch.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt {

enum FaultKind : u32 { kTimeout, kAborted, kOutOfStep, kBadId, kOverflow, kMisfit, kGone, kEvicted, kStalled };

struct Fault {
    u64 kind;
    u64 operation;
    i64 subject; // a peer, or a token
    i64 seen;
    i64 expected;
};

// Holds one fault at a time: the next may be written once the host has caught `taken` up with `written`.
struct Mailbox {
    u64 written;
    u64 taken;
    Fault fault;
};

// In pinned host memory, so that the host reads it with no CUDA call. A word for each rank follows it.
struct WatchBoard {
    u64 aborted;
    u64 awakeNs; // a clock that stands while the host's process is paused
    Mailbox fatal;
    Mailbox input;

    // Set by the host once it knows that the rank will send nothing more.
    SHUNT_INLINE const u64* gone(u32 rank) const { return reinterpret_cast<const u64*>(this + 1) + rank; }
};

// In device memory: how many faults have been claimed for each mailbox.
struct WatchClaims {
    u64 fatal;
    u64 input;
};

// How long anything on this rank has waited for one peer.
struct Waited {
    u64 totalNs;
    u64 untilNs; // the end of the last wait, so that those which overlap count once
};

struct Watch {
    WatchBoard* board;
    WatchClaims* claims;
    Waited* waited; // by peer; null unless counters are on
    u64 timeoutNs;

    // Sticky: after one fatal fault nothing more is published or awaited.
    SHUNT_INLINE bool hasFailed() const { return loadRelaxed(&claims->fatal) != 0; }

    SHUNT_INLINE void fail(const Fault& fault) const { post(board->fatal, claims->fatal, fault); }

    SHUNT_INLINE void reportInput(const Fault& fault) const { post(board->input, claims->input, fault); }

    SHUNT_INLINE bool isGone(u32 peer) const { return loadRelaxed(board->gone(peer)) != 0; }
    SHUNT_INLINE u64 awakeNs() const { return loadRelaxed(&board->awakeNs); }

    // Counts a wait that has just ended. The first block speaks for its grid.
    SHUNT_INLINE void countWait(u32 peer, u64 startNs) const {
        if (waited == nullptr || blockIdx.x != 0) return;
        const u64 endNs = nowNs();
        const u64 fromNs = max(startNs, atomicMax(&waited[peer].untilNs, endNs));
        if (fromNs < endNs) atomicAdd(&waited[peer].totalNs, endNs - fromNs);
    }

    // Waits until a peer's `signal` has reached `epoch`. False if this wait failed, or an earlier one did.
    // Without `kIsPeers` the word is the proxy's, which outlives any peer.
    template <bool kIsPeers = true>
    SHUNT_INLINE bool await(const u64* signal, u64 epoch, u32 operation, u32 peer) const {
        constexpr u32 kSpinsPerCheck = 512; // a check crosses PCIe, so make one about every 200 us
        u64 startNs = kIsPeers && waited != nullptr ? nowNs() : 0;
        u32 verdict;
        for (u32 spins = 1;; ++spins) {
            if (loadAcquire(signal) >= epoch) {
                if (kIsPeers && spins > 1) countWait(peer, startNs);
                return true;
            }
            if (spins % kSpinsPerCheck != 0) continue;
            if (hasFailed()) return false;
            if (startNs == 0) startNs = nowNs();
            verdict = loadRelaxed(&board->aborted) != 0 ? kAborted : kIsPeers && isGone(peer) ? kGone : kTimeout;
            if (verdict != kTimeout || nowNs() > startNs + timeoutNs) break;
        }
        // One more look, since the GPU may have run another process in the meantime.
        const u64 seen = loadAcquire(signal);
        if (seen < epoch) fail({verdict, operation, peer, i64(seen), i64(epoch)});
        return seen >= epoch;
    }

    // For a wait that something else has made, such as NCCL: false if it ended by being aborted.
    SHUNT_INLINE bool checkNotAborted(u32 operation, u32 peer) const {
        if (loadAcquire(&board->aborted) == 0) return true;
        fail({kAborted, operation, peer, 0, 0});
        return false;
    }

private:
    static SHUNT_INLINE void post(Mailbox& mailbox, u64& claimed, const Fault& fault) {
        const u64 taken = loadAcquire(&mailbox.taken);
        if (atomicCAS(&claimed, taken, taken + 1) != taken) return;
        mailbox.fault = fault;
        storeRelease(&mailbox.written, taken + 1);
    }
};

} // namespace shunt
