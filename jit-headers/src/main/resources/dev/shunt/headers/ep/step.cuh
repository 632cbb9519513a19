// One operation's view of its lane. `A` is the kernel's argument struct. The host half is HostStep.java.
#pragma once

#include "comm/signals.cuh"
#include "comm/windows.cuh"
#include "core/prefetch.cuh"
#include "ep/shape.cuh"

namespace shunt::ep {

enum Phase : u32 { kSend = 1, kComplete = 2 };

// A note says how its rank's rows reach near peers: it is the place of a tensor that they may read, or these bits.
enum Passage : u64 {
    kStaged = 1ull << 63,
    kPushed = 1ull << 62, // into each peer's mirror, instead of the outbox
    kDirect = 1ull << 61, // straight into the output of each peer that offers one
};

SHUNT_INLINE bool isLent(u64 note) {
    return !(note & kStaged);
}

// Those bits of every rank's note. Lives in shared memory.
struct Passages {
    static constexpr u32 kShift = 56;
    u8 bits[kMaxRanks];

    SHUNT_INLINE void keep(u32 rank, u64 note) { bits[rank] = note >> kShift; }

    SHUNT_INLINE bool says(u32 rank, Passage bit) const { return bits[rank] & bit >> kShift; }
};

// What the arguments of every kernel begin with. The host half is CommonArguments.java.
struct Frame {
    Watch watch;
    SignalArguments signals;
    u8* own;             // this rank's staging
    u8* const* segments; // that of every near rank
    u64 halfBytes;
    u8* const* windowTable;
    u64 note;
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
    SHUNT_INLINE LaneStep(const A& arguments, bool anyFar)
        : LaneStep(arguments, anyFar, false, [](u64) { return true; }) {}

    // One thread of the block also calls `check(epoch)`, which fails the step by returning false.
    template <typename Check>
    SHUNT_INLINE LaneStep(const A& arguments, bool anyFar, bool masks, Check check)
        : a(arguments),
          failed(open(check)), // which reads the epoch
          signals{a.frame.signals, a.frame.watch, sharedEpoch(), a.frame.operation, anyFar, masks} {}

    SHUNT_INLINE bool sends() const { return a.frame.phases & kSend; }

    SHUNT_INLINE bool completes() const { return a.frame.phases & kComplete; }

    SHUNT_INLINE u64 note() const { return a.frame.note; }

    SHUNT_INLINE u32 rank() const { return a.frame.signals.rank; }

    SHUNT_INLINE u32 ranks() const { return a.frame.signals.ranks; }

    SHUNT_INLINE bool isFar(u32 peer) const { return signals.isFar(peer); }
    SHUNT_INLINE bool isAbsent(u32 peer) const { return signals.isAbsent(peer); }

    // Two halves suffice: a peer signals step n+1 only after it has finished reading step n.
    template <typename T = u8>
    SHUNT_INLINE T* staged(u32 owner, u64 offset) const {
        u8* segment = owner == rank() ? a.frame.own : a.frame.segments[owner];
        return reinterpret_cast<T*>(segment + (signals.epoch & 1) * a.frame.halfBytes + offset);
    }

    SHUNT_INLINE u8* resolve(u32 owner, u64 place) const {
        return resolvePlace(a.frame.windowTable, ranks(), owner, place);
    }

    SHUNT_INLINE void reportInput(FaultKind kind, i64 subject, i64 seen, i64 expected) const {
        a.frame.watch.reportInput({kind, a.frame.operation, subject, seen, expected});
    }

    // A block serves every peer whose rank is its index, modulo the grid.
    template <typename Action>
    SHUNT_INLINE void forEachServedPeer(Action action) const {
        signals.forEachPeer(action, blockIdx.x, gridDim.x);
    }

    // For the signalling warp. Notes go early, so that no signal's fence has to wait for one.
    SHUNT_INLINE void sendNotes() const {
        forEachServedPeer([&](u32 peer) { signals.sendNote(peer, note()); });
    }

    // Waits for a signal from every peer, then synchronizes. False for all on failure.
    SHUNT_INLINE bool await(Signal signal) const {
        return holdsForPeers([&](u32 peer) { return signals.await(peer, signal); });
    }

    // Waits until every peer is ready, and calls `accept(peer, note)` for each. Synchronizes likewise.
    template <typename Accept>
    SHUNT_INLINE bool meetPeers(Accept accept) const {
        return holdsForPeers([&](u32 peer) {
            u64 theirs = kStaged;
            const bool inStep = signals.await(peer, kReady) && signals.readNote(peer, theirs);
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
            const u64 last = a.frame.signals.own->epoch;
            const u64 pending = a.frame.signals.own->pending;
            hasFailed = a.frame.watch.hasFailed();
            hasFailed |= !isPaired(pending) | !check(last + sends());
            sharedEpoch() = last + sends();
            if (SHUNT_RARELY(a.frame.splitTag != 0) && !hasFailed) notePending();
        }
        awaitPrefetches();
        return uniform(__syncthreads_or(hasFailed));
    }

    // The host cannot know in what order graphs run.
    SHUNT_INLINE bool isPaired(u64 pending) const {
        const bool paired = sends() ? pending == 0 : a.frame.splitTag == 0 || pending == a.frame.splitTag;
        if (SHUNT_RARELY(!paired)) a.frame.watch.fail({kUnpaired, a.frame.operation, sends()});
        return paired;
    }

    SHUNT_INLINE void notePending() const {
        SignalBoard& board = *a.frame.signals.own;
        if (atomicInc(&board.pendingReaders, gridDim.x - 1) == gridDim.x - 1)
            board.pending = sends() ? a.frame.splitTag : 0;
    }
};

} // namespace shunt::ep
