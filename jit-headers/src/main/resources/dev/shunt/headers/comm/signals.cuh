// The epochs by which ranks order their operations on one lane. The host half is Signals.java.
#pragma once

#include "comm/gin.cuh"
#include "core/block.cuh"

namespace shunt {

// What a rank says along with its ready signal: which operation it is in, and a word that the operation defines.
struct alignas(16) Note {
    u64 operation;
    u64 value;
};

enum Signal : u32 {
    kReady,   // the note is there
    kRows,    // low latency's rows may be read
    kDone,    // this rank has stopped reading memory that peers lent
    kFilled,  // rounds whose rows this rank has made ready for the peer
    kDrained, // rounds whose rows it has stopped reading
    kSignalCount
};

// The last two signals count rounds: their value is this mark, the epoch, and then the count.
constexpr u64 kRoundsMark = 1ull << 62;
constexpr u32 kRoundBits = 12;

// Written by one peer.
struct alignas(64) PeerSignals {
    Note notes[2]; // by the epoch's parity, since a peer may be one operation ahead
    u64 offers[2]; // the place of a second tensor that the peer may touch
    u64 epochs[kSignalCount];
};

// The start of a rank's signal window. One PeerSignals for each rank follows it.
struct alignas(128) SignalBoard {
    u64 epoch;                // of the operation last sent
    u64 pending;              // the tag of a send that awaits its complete, or 0
    u32 blocks[kSignalCount]; // how many have reached each signal
    u32 pendingReaders;       // and how many have read that tag

    SHUNT_INLINE PeerSignals& from(u32 rank) { return reinterpret_cast<PeerSignals*>(this + 1)[rank]; }
};

struct SignalArguments {
    SignalBoard* own;
    SignalBoard* const* boards; // of near peers, by rank
    u32 rank;
    u32 ranks;

    const bool* isFar;     // by rank
    SignalBoard* farBoard; // what far peers write to; null if their data comes in stream order instead
    Gin gin;
    u32* absent; // with masking, by rank: those that the lane's mask barriers have given up on
    u32 farRegion;
};

// One operation's signals, to near peers and far ones alike.
struct Signals {
    const SignalArguments& a;
    const Watch& watch;
    const u64 epoch;
    const u32 operation;
    const bool anyFar; // a constant, so that a job with no far peers compiles all of that away
    const bool masks;  // likewise; the mask barrier then does the waiting, and an absent peer is sent nothing

    SHUNT_INLINE bool isFar(u32 peer) const { return anyFar && a.isFar[peer]; }
    SHUNT_INLINE bool isAbsent(u32 peer) const { return masks && a.absent[peer]; }

    SHUNT_INLINE void put(u32 peer, u32 region, u64 offset, u64 source, u64 bytes) const {
        if (a.farBoard != nullptr) a.gin.put(watch, operation, peer, region, offset, source, bytes);
    }

    // Far peers get only the operation: their rows always move the same way.
    SHUNT_INLINE void sendNote(u32 peer, u64 value) const {
        if (isFar(peer)) {
            signalFar(peer, &a.own->from(a.rank).notes[epoch & 1].operation, operation);
        } else {
            a.boards[peer]->from(a.rank).notes[epoch & 1] = {operation, value};
        }
    }

    SHUNT_INLINE void sendOffer(u32 peer, u64 place) const {
        if (!isFar(peer)) a.boards[peer]->from(a.rank).offers[epoch & 1] = place;
    }

    // Of a near peer that is ready.
    SHUNT_INLINE u64 offerOf(u32 peer) const { return a.own->from(peer).offers[epoch & 1]; }

    // Covers only what this block has written, unless it was the last to `arrive`.
    SHUNT_INLINE void raise(u32 peer, Signal signal) const { raiseTo(peer, signal, epoch); }

    SHUNT_INLINE void raiseTo(u32 peer, Signal signal, u64 value) const {
        if (isFar(peer)) {
            signalFar(peer, &a.own->from(a.rank).epochs[signal], value);
        } else {
            storeRelease(&a.boards[peer]->from(a.rank).epochs[signal], value);
        }
    }

    SHUNT_INLINE void raiseRounds(u32 peer, Signal signal, u32 rounds) const {
        raiseTo(peer, signal, progress(rounds));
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
        return watch.awaitProgress([&] { return epoch - !hasArrived(); }, epoch, operation, peer);
    }

    // Fetches the note of a near peer that is ready. False if a peer of either kind is in another operation.
    SHUNT_INLINE bool readNote(u32 peer, u64& value) const {
        if (isAbsent(peer) || (isFar(peer) && a.farBoard == nullptr)) return true;
        const Note note = from(peer).notes[epoch & 1];
        if (!isFar(peer)) value = note.value;
        if (note.operation == operation) return true;
        watch.fail({kOutOfStep, operation, peer, i64(note.operation), operation});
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

    SHUNT_INLINE bool awaitValue(u32 peer, Signal signal, u64 value) const {
        if (masks) return true;
        if (isFar(peer) && a.farBoard == nullptr) return watch.checkExchanged(operation, peer);
        return watch.await(&from(peer).epochs[signal], value, operation, peer);
    }

    SHUNT_INLINE PeerSignals& from(u32 peer) const {
        return (isFar(peer) ? a.farBoard : a.own)->from(peer);
    }

    // Boards are alike, so a word of this rank's own gives the offset of the peer's.
    SHUNT_INLINE void signalFar(u32 peer, const u64* word, u64 value) const {
        const u64 offset = reinterpret_cast<const u8*>(word) - reinterpret_cast<const u8*>(a.own);
        if (a.farBoard != nullptr) a.gin.signal(watch, operation, peer, a.farRegion, offset, value);
    }
};

} // namespace shunt
