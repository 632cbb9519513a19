// One operation's view of its lane. `A` is the kernel's argument struct. The host half is HostStep.java.
#pragma once

#include "comm/signals.cuh"
#include "comm/windows.cuh"
#include "core/prefetch.cuh"
#include "ep/shape.cuh"

namespace shunt::ep {

enum Phase : u32 { kSend = 1, kComplete = 2 };

// A header says how its rank's rows reach intranode peers: it is the window offset of a tensor that they may read, or
// these bits.
enum TransferFlag : u64 {
    kStaged = 1ull << 63,
    kPushed = 1ull << 62, // into each peer's receive buffer, instead of the send buffer
    kDirect = 1ull << 61, // straight into the output of each peer that offers one
};

SHUNT_INLINE bool isZeroCopy(u64 header) {
    return !(header & kStaged);
}

// Those bits of every rank's header. Lives in shared memory.
struct TransferFlags {
    static constexpr u32 kShift = 56;
    u8 bits[kMaxRanks];

    SHUNT_INLINE void keep(u32 rank, u64 header) { bits[rank] = header >> kShift; }

    SHUNT_INLINE bool says(u32 rank, TransferFlag bit) const { return bits[rank] & bit >> kShift; }
};

// What the arguments of every kernel begin with. The host half is CommonArguments.java.
struct CommonArguments {
    WaitGuard guard;
    SignalArguments signals;
    u8* own;           // this rank's staging
    u8* const* halves; // those of every intranode rank's, as [half][rank]
    u64 halfBytes;     // of its own
    u8* const* windowTable;
    u64 header;
    u32 operation;
    u32 phases;
    u64 splitTag; // in the first launch of each half of a split call; otherwise 0
};

template <typename A>
struct LaneStep {
    const A& a;
    const bool failed; // earlier, so this operation must touch no peer's memory
    const Signals signals;

    // Synchronizes the whole block, and its prefetches.
    SHUNT_INLINE LaneStep(const A& arguments, bool multiNode, bool masks)
        : LaneStep(
              arguments, multiNode, masks, [](u64) { return true; }, masks) {}

    // One thread of the block also calls `check(epoch)`, which fails the step by returning false.
    template <typename Check>
    SHUNT_INLINE LaneStep(const A& arguments, bool multiNode, bool masks, Check check, bool skips = false)
        : a(arguments),
          failed(open(check)), // which reads the epoch
          signals{a.common.signals, a.common.guard, sharedEpoch(), a.common.operation, multiNode, masks, skips} {}

    SHUNT_INLINE bool sends() const { return a.common.phases & kSend; }

    SHUNT_INLINE bool completes() const { return a.common.phases & kComplete; }

    SHUNT_INLINE u64 header() const { return a.common.header; }

    SHUNT_INLINE u32 rank() const { return a.common.signals.rank; }

    SHUNT_INLINE u32 ranks() const { return a.common.signals.ranks; }

    SHUNT_INLINE bool isInternode(u32 peer) const { return signals.isInternode(peer); }
    SHUNT_INLINE bool isAbsent(u32 peer) const { return signals.isAbsent(peer); }

    // Two halves suffice: a peer signals step n+1 only after it has finished reading step n.
    template <typename T = u8>
    SHUNT_INLINE T* staged(u32 owner, u64 offset) const {
        const u32 half = signals.epoch & 1;
        u8* base = owner == rank() ? a.common.own + half * a.common.halfBytes : a.common.halves[half * ranks() + owner];
        return reinterpret_cast<T*>(base + offset);
    }

    SHUNT_INLINE u8* resolve(u32 owner, u64 windowOffset) const {
        return resolveWindowOffset(a.common.windowTable, ranks(), owner, windowOffset);
    }

    SHUNT_INLINE void reportInput(FaultKind kind, i64 subject, i64 seen, i64 expected) const {
        a.common.guard.reportInput({kind, a.common.operation, subject, seen, expected});
    }

    // A block serves every peer whose rank is its index, modulo the grid.
    template <typename Action>
    SHUNT_INLINE void forEachServedPeer(Action action) const {
        signals.forEachPeer(action, blockIdx.x, gridDim.x);
    }

    // For the signalling warp. Headers go early, so that no signal's fence has to wait for one.
    SHUNT_INLINE void sendHeaders() const {
        forEachServedPeer([&](u32 peer) { signals.sendHeader(peer, header()); });
    }

    // Waits for a signal from every peer, then synchronizes. False for all on failure.
    SHUNT_INLINE bool await(Signal signal) const {
        return holdsForPeers([&](u32 peer) { return signals.await(peer, signal); });
    }

    // Waits until every peer is ready, and calls `accept(peer, header)` for each. Synchronizes likewise.
    template <typename Accept>
    SHUNT_INLINE bool meetPeers(Accept accept) const {
        return holdsForPeers([&](u32 peer) {
            u64 theirs = kStaged;
            const bool inStep = signals.await(peer, kReady) && signals.readHeader(peer, theirs);
            if (inStep) accept(peer, theirs);
            return inStep;
        });
    }

    template <typename Check>
    SHUNT_INLINE bool holdsForPeers(Check holds) const {
        return !anyWorker(!holdsForAll(ranks() - 1, [&](u32 index) { return holds(index + (index >= rank())); }));
    }

    // Shares `count` checks out among the last workers, which other work leaves idle. False for one whose check fails.
    template <typename Check>
    static SHUNT_INLINE bool holdsForAll(u32 count, Check holds) {
        bool held = true;
#pragma unroll 1
        for (u32 index = kWorkers - 1 - threadIdx.x; index < count && held; index += kWorkers) held = holds(index);
        __syncwarp();
        return held;
    }

private:
    static SHUNT_INLINE u64& sharedEpoch() {
        __shared__ u64 epoch;
        return epoch;
    }

    // One thread reads for its block, since L2 serves the readers of a word one by one.
    template <typename Check>
    SHUNT_INLINE bool open(Check check) const {
        bool hasFailed = false;
        if (threadIdx.x == kWorkers) {
            const u64 last = a.common.signals.own->epoch;
            const u64 pending = a.common.signals.own->pending;
            hasFailed = a.common.guard.hasFailed();
            hasFailed |= !isPaired(pending) | !check(last + sends());
            sharedEpoch() = last + sends();
            if (SHUNT_RARELY(a.common.splitTag != 0) && !hasFailed) markPending();
        }
        awaitPrefetches();
        return uniform(__syncthreads_or(hasFailed));
    }

    // The host cannot know in what order graphs run.
    SHUNT_INLINE bool isPaired(u64 pending) const {
        const bool paired = sends() ? pending == 0 : a.common.splitTag == 0 || pending == a.common.splitTag;
        if (SHUNT_RARELY(!paired)) a.common.guard.fail({kUnpaired, a.common.operation, sends()});
        return paired;
    }

    SHUNT_INLINE void markPending() const {
        SignalWindow& window = *a.common.signals.own;
        if (atomicInc(&window.pendingReaders, gridDim.x - 1) == gridDim.x - 1)
            window.pending = sends() ? a.common.splitTag : 0;
    }
};

} // namespace shunt::ep
