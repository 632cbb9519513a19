// The one wait, its deadline, and how a kernel reports a fault without trapping. The host half is Watch.java.
#pragma once

#include "core/ordering.cuh"

namespace shunt {

enum FaultKind : u32 { kTimeout, kAborted, kOutOfStep, kBadId, kOverflow, kMisfit };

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

// In pinned host memory, so that the host reads it with no CUDA call.
struct WatchBoard {
    u64 aborted;
    Mailbox fatal;
    Mailbox input;
};

// In device memory: how many faults have been claimed for each mailbox.
struct WatchClaims {
    u64 fatal;
    u64 input;
};

struct Watch {
    WatchBoard* board;
    WatchClaims* claims;
    u64 timeoutNs;

    // Sticky: after one fatal fault nothing more is published or awaited.
    SHUNT_INLINE bool hasFailed() const { return loadRelaxed(&claims->fatal) != 0; }

    SHUNT_INLINE void fail(const Fault& fault) const { post(board->fatal, claims->fatal, fault); }

    SHUNT_INLINE void reportInput(const Fault& fault) const { post(board->input, claims->input, fault); }

    // Waits until `signal` has reached `epoch`. False if this wait failed, or an earlier one did.
    SHUNT_INLINE bool await(const u64* signal, u64 epoch, u32 operation, u32 peer) const {
        constexpr u32 kSpinsPerCheck = 512; // a check crosses PCIe, so make one about every 200 us
        u64 deadlineNs = 0;
        for (u32 spins = 1;; ++spins) {
            const u64 seen = loadAcquire(signal);
            if (seen >= epoch) return true;
            if (spins % kSpinsPerCheck != 0) continue;
            if (hasFailed()) return false;
            if (deadlineNs == 0) deadlineNs = nowNs() + timeoutNs;
            const bool aborted = loadRelaxed(&board->aborted) != 0;
            if (aborted || nowNs() > deadlineNs) {
                fail({aborted ? kAborted : kTimeout, operation, peer, i64(seen), i64(epoch)});
                return false;
            }
        }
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
