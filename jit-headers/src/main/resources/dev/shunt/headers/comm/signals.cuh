// The epochs by which ranks order their operations on one lane. The host half is Signals.java.
#pragma once

#include "comm/watch.cuh"
#include "core/block.cuh"

namespace shunt {

// What a rank says along with its ready signal: which operation it is in, and a word that the operation defines.
struct alignas(16) Note {
    u64 operation;
    u64 value;
};

enum Signal : u32 {
    kReady, // the note is there, with dispatch's counts or combine's shares
    kRows,  // dispatch's lists and rows are there too
    kDone,  // this rank has stopped reading memory that peers lent
    kSignalCount
};

// Written by one peer.
struct alignas(64) PeerSignals {
    Note notes[2]; // by the epoch's parity, since a peer may be one operation ahead
    u64 epochs[kSignalCount];
};

// The start of a rank's signal window. One PeerSignals for each rank follows it.
struct alignas(128) SignalBoard {
    u64 epoch;                // of the operation last sent
    u32 blocks[kSignalCount]; // how many have reached each signal

    SHUNT_INLINE PeerSignals& from(u32 rank) { return reinterpret_cast<PeerSignals*>(this + 1)[rank]; }
};

struct Signals {
    SignalBoard* own;
    SignalBoard* const* boards; // by rank
    u32 rank;
    u32 ranks;

    // For one warp of every block. The last block to get here signals for the whole grid, and returns true; so no
    // block waits for another.
    SHUNT_INLINE bool raise(Signal signal, u64 epoch) const {
        const bool last = laneIndex() == 0 && arriveLast(&own->blocks[signal]);
        __syncwarp(); // passes what lane 0 acquired on to the other lanes
        if (!__any_sync(kWholeWarp, last)) return false;
        forEachPeer([&](u32 peer) { raiseAt(peer, signal, epoch); });
        return true;
    }

    // The same, as the last thing that an operation sends. By then every block has read the lane's epoch.
    SHUNT_INLINE void finishSending(Signal signal, u64 epoch) const {
        if (raise(signal, epoch) && laneIndex() == 0) own->epoch = epoch;
    }

    // Covers only what this block has written.
    SHUNT_INLINE void raiseAt(u32 peer, Signal signal, u64 epoch) const {
        storeRelease(&boards[peer]->from(rank).epochs[signal], epoch);
    }

    SHUNT_INLINE void sendNote(u32 peer, u64 epoch, const Note& note) const {
        boards[peer]->from(rank).notes[epoch & 1] = note;
    }

    SHUNT_INLINE bool await(const Watch& watch, Signal signal, u64 epoch, u32 operation, u32 peer) const {
        return watch.await(&own->from(peer).epochs[signal], epoch, operation, peer);
    }

    // Fetches the note of a peer that is ready. False if the peer is in another operation.
    SHUNT_INLINE bool readNote(const Watch& watch, u64 epoch, u32 operation, u32 peer, u64& value) const {
        const Note note = own->from(peer).notes[epoch & 1];
        value = note.value;
        if (note.operation == operation) return true;
        watch.fail({kOutOfStep, operation, peer, i64(note.operation), operation});
        return false;
    }

    // For one warp of every block, once the block has stopped reading peers' memory. The last block tells the peers,
    // and, if they read this rank's memory too, holds the kernel open until they have all said the same.
    SHUNT_INLINE void exchangeDone(const Watch& watch, u64 epoch, u32 operation, bool lentMemory) const {
        if (raise(kDone, epoch) && lentMemory) {
            forEachPeer([&](u32 peer) { await(watch, kDone, epoch, operation, peer); });
        }
    }

    // Shares the peers out among a warp's lanes; with `first` and `stride`, only some of them.
    template <typename Action>
    SHUNT_INLINE void forEachPeer(Action action, u32 first = 0, u32 stride = 1) const {
#pragma unroll 1
        for (u32 peer = first + laneIndex() * stride; peer < ranks; peer += kWarpSize * stride) {
            if (peer != rank) action(peer);
        }
        __syncwarp();
    }
};

} // namespace shunt
