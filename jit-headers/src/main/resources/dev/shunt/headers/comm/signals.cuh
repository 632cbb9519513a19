// The epochs by which ranks order their operations on one lane. The host half is Signals.java.
#pragma once

#include "comm/gin.cuh"
#include "core/block.cuh"

namespace shunt {

// What a rank says along with its ready signal: which operation it is in, and a word that the operation defines.
struct alignas(16) SignalHeader {
    u64 operation;
    u64 value;
};

enum Signal : u32 {
    kReady,   // the header is there
    kRows,    // low latency's rows may be read
    kDone,    // this rank has stopped reading peers' own tensors
    kFilled,  // rounds whose rows this rank has made ready for the peer
    kDrained, // rounds whose rows it has stopped reading
    kSignalCount
};

// The last two signals count rounds: their value is this mark, the epoch, and then the count.
constexpr u64 kRoundsMark = 1ull << 62;
constexpr u32 kRoundBits = 12;

// With masking, an epoch is a generation and then a count of this many bits.
constexpr u32 kGenerationShift = 40;

// With masking, high throughput's barriers are this many epochs apart, and `kDone` is the epoch of a rank's last.
constexpr u64 kEpochsPerBarrier = 8;

// Written by one peer.
struct alignas(64) PeerSignals {
    SignalHeader headers[2]; // by the epoch's parity, since a peer may be one operation ahead
    u64 offers[2];           // the window offset of a second tensor that the peer may touch
    u64 epochs[kSignalCount];
};

// The start of a rank's signal window. One PeerSignals for each rank follows it.
struct alignas(128) SignalWindow {
    u64 epoch;                // of the operation last sent
    u64 pending;              // the tag of a send that awaits its complete, or 0
    u64 skipping;             // with masking, whether high throughput has given its operation up
    u64 view;                 // likewise, a digest of the absent ranks; 0 before the first barrier
    u32 blocks[kSignalCount]; // how many have reached each signal
    u32 pendingReaders;       // and how many have read that tag

    SHUNT_INLINE PeerSignals& from(u32 rank) { return reinterpret_cast<PeerSignals*>(this + 1)[rank]; }
};

struct SignalArguments {
    SignalWindow* own;
    SignalWindow* const* windows; // of intranode peers, by rank
    u32 rank;
    u32 ranks;

    const bool* isInternode;       // by rank
    SignalWindow* internodeWindow; // what internode peers write to; null if their data comes in stream order instead
    Gin gin;
    u32* absent; // with masking, by rank: those that the lane's mask barriers have given up on
    u32 internodeRegion;
};

// One operation's signals, to intranode peers and internode ones alike.
struct Signals {
    const SignalArguments& a;
    const WaitGuard& guard;
    const u64 epoch;
    const u32 operation;
    const bool multiNode;     // a constant, so that a job with no internode peers compiles all of that away
    const bool masks;         // likewise; an absent peer is then sent nothing, and the mask barrier does the waiting,
    const bool skips = false; // unless a failed wait is to give up just this operation; see ht/step_barrier.cuh

    SHUNT_INLINE u64 nextBarrier() const { return (epoch | (kEpochsPerBarrier - 1)) + 1; }

    SHUNT_INLINE bool isInternode(u32 peer) const { return multiNode && a.isInternode[peer]; }
    SHUNT_INLINE bool isAbsent(u32 peer) const { return masks && a.absent[peer]; }

    // Internode peers get only the operation: their rows always move the same way.
    SHUNT_INLINE void sendHeader(u32 peer, u64 value) const {
        if (isInternode(peer)) {
            signalInternode(peer, &a.own->from(a.rank).headers[epoch & 1].operation, operation);
        } else {
            a.windows[peer]->from(a.rank).headers[epoch & 1] = {operation, value};
        }
    }

    SHUNT_INLINE void sendOffer(u32 peer, u64 windowOffset) const {
        if (!isInternode(peer)) a.windows[peer]->from(a.rank).offers[epoch & 1] = windowOffset;
    }

    // Of an intranode peer that is ready.
    SHUNT_INLINE u64 offerOf(u32 peer) const { return a.own->from(peer).offers[epoch & 1]; }

    // Covers only what this block has written, unless it was the last to `arrive`.
    SHUNT_INLINE void raise(u32 peer, Signal signal) const { raiseTo(peer, signal, epoch); }

    SHUNT_INLINE void raiseTo(u32 peer, Signal signal, u64 value) const {
        if (isInternode(peer)) {
            signalInternode(peer, &a.own->from(a.rank).epochs[signal], value);
        } else {
            storeRelease(&a.windows[peer]->from(a.rank).epochs[signal], value);
        }
    }

    SHUNT_INLINE void raiseRounds(u32 peer, Signal signal, u32 rounds) const {
        if (!isAbsent(peer)) raiseTo(peer, signal, progress(rounds));
    }

    // For one warp of every block. The last to get here signals for the whole grid, so no block waits for another.
    static SHUNT_INLINE bool arrive(u32* counter) {
        const bool last = laneIndex() == 0 && arriveLast(counter);
        __syncwarp(); // passes what lane 0 acquired on to the other lanes
        return __any_sync(kWholeWarp, last);
    }

    SHUNT_INLINE bool arrive(Signal signal) const { return arrive(&a.own->blocks[signal]); }

    // The same for a block that only says that it has finished reading, which needs no fence.
    SHUNT_INLINE bool arriveRelaxed(Signal signal) const {
        const bool last = laneIndex() == 0 && atomicInc(&a.own->blocks[signal], gridDim.x - 1) == gridDim.x - 1;
        return __any_sync(kWholeWarp, last);
    }

    // For one warp of every block, once the block has read the epoch.
    SHUNT_INLINE void advanceEpoch() const {
        if (arriveRelaxed(kReady) && laneIndex() == 0) a.own->epoch = epoch;
    }

    // For one warp of every block: the last thing that an operation sends.
    SHUNT_INLINE void finishSending(Signal signal) const {
        if (!arrive(signal)) return;
        forEachPeer([&](u32 peer) { raise(peer, signal); });
        if (laneIndex() == 0) a.own->epoch = epoch; // every block has read it by now
    }

    SHUNT_INLINE u64 peek(u32 peer, Signal signal) const { return loadAcquire(&from(peer).epochs[signal]); }

    SHUNT_INLINE bool await(u32 peer, Signal signal) const { return awaitValue(peer, signal, epoch); }

    SHUNT_INLINE bool awaitRounds(u32 peer, Signal signal, u32 rounds) const {
        return rounds == 0 || awaitValue(peer, signal, progress(rounds));
    }

    // Waits for data of this epoch that announces itself, until `hasArrived()`.
    template <typename Test>
    SHUNT_INLINE bool awaitArrival(u32 peer, Test hasArrived) const {
        return guard.awaitProgress([&] { return epoch - !hasArrived(); }, epoch, operation, peer);
    }

    // ---- For internode peers. Each put is one command, together with the signal that follows it.

    SHUNT_INLINE void putAndRaiseRounds(u32 peer, const Put& put, Signal signal, u32 rounds) const {
        signalInternode(peer, &a.own->from(a.rank).epochs[signal], progress(rounds), put);
    }

    // Here the signal is the header: | tag (32) | operation (32) |.
    SHUNT_INLINE void putWithHeader(u32 peer, const Put& put) const {
        signalInternode(peer, &a.own->from(a.rank).headers[epoch & 1].operation, u64(headerTag()) << 32 | operation,
                        put);
    }

    // One look for that header.
    SHUNT_INLINE bool hasPutCome(u32 peer, u32& theirOperation) const {
        const u64 header = loadAcquire(&from(peer).headers[epoch & 1].operation);
        theirOperation = header;
        return header >> 32 == headerTag();
    }

    // ----

    // Fetches the header of an intranode peer that is ready. False if a peer of either kind is in another operation.
    SHUNT_INLINE bool readHeader(u32 peer, u64& value) const {
        if (isAbsent(peer) || (isInternode(peer) && a.internodeWindow == nullptr)) return true;
        const SignalHeader header = from(peer).headers[epoch & 1];
        if (!isInternode(peer)) value = header.value;
        if (header.operation == operation) return true;
        guard.fail({kOutOfStep, operation, peer, i64(header.operation), operation});
        return false;
    }

    // Shares the peers out among a warp's lanes; with `first` and `stride`, only some of them.
    template <typename Action>
    SHUNT_INLINE void forEachPeer(Action action, u32 first = 0, u32 stride = 1) const {
#pragma unroll 1
        for (u32 peer = first + laneIndex() * stride; peer < a.ranks; peer += kWarpSize * stride) {
            if (peer != a.rank && !isAbsent(peer)) action(peer);
        }
        __syncwarp();
    }

private:
    SHUNT_INLINE u64 progress(u32 rounds) const {
        return kRoundsMark | epoch << kRoundBits | rounds;
    }

    // Every other operation overwrites a header, so a few bits of the count do, with the generation.
    SHUNT_INLINE u32 headerTag() const {
        return u32(epoch >> kGenerationShift) << 16 | u16(epoch);
    }

    SHUNT_INLINE bool awaitValue(u32 peer, Signal signal, u64 value) const {
        if (masks) return !skips || isAbsent(peer) || awaitOrSkip(peer, signal, value);
        if (isInternode(peer) && a.internodeWindow == nullptr) return guard.checkExchanged(operation, peer);
        return guard.await(&from(peer).epochs[signal], value, operation, peer);
    }

    // Half the deadline, so that the rank is in time for the barrier at which others may be waiting already.
    SHUNT_INLINE bool awaitOrSkip(u32 peer, Signal signal, u64 value) const {
        const auto hasCome = [&] { return peek(peer, signal) >= value; };
        const auto isOver = [&] { return loadRelaxed(&a.own->skipping) != 0 || peek(peer, kDone) >= nextBarrier(); };
        if (guard.awaitQuietly(hasCome, isOver, guard.timeoutNs / 2, peer)) return true;
        storeRelaxed(&a.own->skipping, 1);
        return false;
    }

    SHUNT_INLINE PeerSignals& from(u32 peer) const {
        return (isInternode(peer) ? a.internodeWindow : a.own)->from(peer);
    }

    // Signal windows are alike, so a word of this rank's own gives the offset of the peer's.
    SHUNT_INLINE void signalInternode(u32 peer, const u64* word, u64 value, const Put& put = {}) const {
        const u64 offset = reinterpret_cast<const u8*>(word) - reinterpret_cast<const u8*>(a.own);
        if (a.internodeWindow != nullptr) a.gin.send(guard, operation, peer, put, {a.internodeRegion, offset, value});
    }
};

} // namespace shunt
