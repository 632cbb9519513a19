// The one wait, its deadline, and how a kernel reports a fault without trapping. The host half is WaitGuard.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt {

enum FaultKind : u32 {
    kTimeout,
    kAborted,
    kOutOfStep,
    kBadId,
    kOverflow,
    kMisfit,
    kGone,
    kEvicted,
    kStalled,
    kOutOfTurn,
    kOtherBatch,
    kUnpaired,
    kUnoffered,
};

struct Fault {
    u64 kind;
    u64 operation;
    i64 subject; // a peer, or a token
    i64 seen;
    i64 expected;
};

// Holds one fault at a time: the next may be written once the host has caught `taken` up with `written`.
struct FaultSlot {
    u64 written;
    u64 taken;
    Fault fault;
};

// In pinned host memory, so that the host reads it with no CUDA call. A word for each rank follows it.
struct WaitState {
    u64 aborted;
    u64 awakeNs; // a clock that stands while the host's process is paused
    FaultSlot fatal;
    FaultSlot input;

    // Set by the host once it knows that the rank will send nothing more.
    SHUNT_INLINE const u64* gone(u32 rank) const { return reinterpret_cast<const u64*>(this + 1) + rank; }
};

// In device memory: how many faults have been claimed for each slot, and the state's `aborted` as the last
// two-sided exchange left it.
struct FaultCounts {
    u64 fatal;
    u64 input;
    u64 aborted;
};

// How long anything on this rank has waited for one peer.
struct WaitCounter {
    u64 totalNs;
    u64 untilNs; // the end of the last wait, so that those which overlap count once
};

struct WaitGuard {
    WaitState* state;
    FaultCounts* faultCounts;
    WaitCounter* waited; // by peer; null unless counters are on
    u64 timeoutNs;

    // Sticky: after one fatal fault nothing more is published or awaited.
    SHUNT_INLINE bool hasFailed() const { return loadRelaxed(&faultCounts->fatal) != 0; }

    SHUNT_INLINE void fail(const Fault& fault) const { post(state->fatal, faultCounts->fatal, fault); }

    SHUNT_INLINE void reportInput(const Fault& fault) const { post(state->input, faultCounts->input, fault); }

    SHUNT_INLINE bool isGone(u32 peer) const { return loadRelaxed(state->gone(peer)) != 0; }
    SHUNT_INLINE u64 awakeNs() const { return loadRelaxed(&state->awakeNs); }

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
        return awaitProgress<kIsPeers>([&] { return loadAcquire(signal); }, epoch, operation, peer);
    }

    // The same for anything else that a peer writes: `look()` says what epoch it has reached.
    template <bool kIsPeers = true, typename Look>
    SHUNT_INLINE bool awaitProgress(Look look, u64 epoch, u32 operation, u32 peer) const {
        u64 startNs = kIsPeers && waited != nullptr ? nowNs() : 0;
        u32 verdict;
        for (u32 spins = 1;; ++spins) {
            if (look() >= epoch) {
                if (kIsPeers && spins > 1) countWait(peer, startNs);
                return true;
            }
            if (spins % kSpinsPerCheck != 0) continue;
            if (hasFailed()) return false;
            if (startNs == 0) startNs = nowNs();
            const bool late = nowNs() > startNs + timeoutNs;
            if (!late && !isTurn(spins)) continue;
            verdict = loadRelaxed(&state->aborted) != 0 ? kAborted : kIsPeers && isGone(peer) ? kGone : kTimeout;
            if (verdict != kTimeout || late) break;
        }
        // One more look, since the GPU may have run another process in the meantime.
        const u64 seen = look();
        if (seen < epoch) fail({verdict, operation, peer, i64(seen), i64(epoch)});
        return seen >= epoch;
    }

    // The same, but it reports no fault, and also ends once `isOver()`.
    template <typename HasCome, typename IsOver>
    SHUNT_INLINE bool awaitQuietly(HasCome hasCome, IsOver isOver, u64 patienceNs, u32 peer) const {
        const u64 startNs = nowNs();
        for (u32 spins = 1;; ++spins) {
            if (hasCome()) {
                if (spins > 1) countWait(peer, startNs);
                return true;
            }
            if (spins % kSpinsPerCheck != 0) continue;
            if (isOver() || hasFailed() || nowNs() > startNs + patienceNs) break;
            if (isTurn(spins) && (loadRelaxed(&state->aborted) != 0 || isGone(peer))) break;
        }
        return hasCome();
    }

    // For one block at most, since it reads the host's memory.
    SHUNT_INLINE bool checkNotAborted(u32 operation, u32 peer) const {
        return checkClear(state->aborted, operation, peer);
    }

    // For a wait that NCCL has made, earlier in the stream: false if it ended by being aborted.
    SHUNT_INLINE bool checkExchanged(u32 operation, u32 peer) const {
        return checkClear(faultCounts->aborted, operation, peer);
    }

private:
    // A check comes about every 200 us. Reads of the host's memory take 1 us each and cannot overlap, so blocks take
    // turns at those: all together, they would keep a grid from seeing the signal for a millisecond.
    static constexpr u32 kSpinsPerCheck = 512;
    static constexpr u32 kChecksPerTurn = 64;

    static SHUNT_INLINE bool isTurn(u32 spins) { return (spins / kSpinsPerCheck + blockIdx.x) % kChecksPerTurn == 1; }

    SHUNT_INLINE bool checkClear(const u64& aborted, u32 operation, u32 peer) const {
        if (loadAcquire(&aborted) == 0) return true;
        fail({kAborted, operation, peer, 0, 0});
        return false;
    }

    static SHUNT_INLINE void post(FaultSlot& slot, u64& count, const Fault& fault) {
        const u64 taken = loadAcquire(&slot.taken);
        if (atomicCAS(&count, taken, taken + 1) != taken) return;
        slot.fault = fault;
        storeRelease(&slot.written, taken + 1);
    }
};

} // namespace shunt
