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

// Written by one peer.
struct alignas(64) PeerSignals {
    Note notes[2]; // by the epoch's parity, since a peer may be one operation ahead
    u64 ready;
    u64 done;
};

// The start of a rank's signal window. One PeerSignals for each rank follows it.
struct alignas(128) SignalBoard {
    u64 epoch; // of the operation last sent
    u32 publishedBlocks;
    u32 finishedBlocks;

    SHUNT_INLINE PeerSignals& from(u32 rank) { return reinterpret_cast<PeerSignals*>(this + 1)[rank]; }
};

struct Signals {
    SignalBoard* own;
    SignalBoard* const* boards; // by rank
    u32 rank;
    u32 ranks;

    // For the signalling warp of every block. The last block to have published signals for the whole grid, so no
    // block waits for another.
    SHUNT_INLINE void raiseReady(const Watch& watch, u64 epoch, const Note& note) const {
        awaitHandOff();
        if (!isLastWarpAt(&own->publishedBlocks) || watch.hasFailed()) return;
        if (laneIndex() == 0) own->epoch = epoch;
        for (u32 peer = laneIndex(); peer < ranks; peer += kWarpSize) {
            if (peer == rank) continue;
            PeerSignals& there = boards[peer]->from(rank);
            there.notes[epoch & 1] = note;
            storeRelease(&there.ready, epoch);
        }
    }

    // Waits for one peer and fetches its note. False on failure, and if the peer is in another operation.
    SHUNT_INLINE bool awaitReady(const Watch& watch, u64 epoch, u32 operation, u32 peer, u64& value) const {
        PeerSignals& here = own->from(peer);
        if (!watch.await(&here.ready, epoch, operation, peer)) return false;
        const Note note = here.notes[epoch & 1];
        value = note.value;
        if (note.operation == operation) return true;
        watch.fail({kOutOfStep, operation, peer, i64(note.operation), operation});
        return false;
    }

    // For one warp of every block, once the block has stopped reading peers' memory. The last block tells the peers,
    // and, if they read this rank's memory too, holds the kernel open until they have all said the same.
    SHUNT_INLINE void exchangeDone(const Watch& watch, u64 epoch, u32 operation, bool lentMemory) const {
        if (!isLastWarpAt(&own->finishedBlocks)) return;
        for (u32 peer = laneIndex(); peer < ranks; peer += kWarpSize) {
            if (peer != rank) storeRelease(&boards[peer]->from(rank).done, epoch);
        }
        for (u32 peer = laneIndex(); lentMemory && peer < ranks; peer += kWarpSize) {
            if (peer != rank) watch.await(&own->from(peer).done, epoch, operation, peer);
        }
    }

private:
    static SHUNT_INLINE bool isLastWarpAt(u32* counter) {
        const bool last = laneIndex() == 0 && arriveLast(counter);
        __syncwarp(); // passes what lane 0 acquired on to the other lanes
        return __any_sync(kWholeWarp, last);
    }
};

} // namespace shunt
