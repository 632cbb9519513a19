// GPU-initiated networking: kernels reach internode peers by appending to a ring that a proxy thread drains.
// The host half is Ring.java.
#pragma once

#include "comm/wait_guard.cuh"

namespace shunt {

constexpr u32 kRingCommands = 2048;
constexpr u64 kFlush = ~0ull;
constexpr u64 kNoSignal = ~0ull;
constexpr u32 kCommitPeerShift = 1;

// From this rank's part of a region to a peer's.
struct Put {
    u32 region;
    u64 offset;
    u64 source;
    u64 bytes;
};

// A word in a peer's part of a region.
struct RemoteSignal {
    u32 region;
    u64 offset;
    u64 value;
};

// A put, and then a signal.
struct alignas(64) Command {
    u64 offset;
    u64 source;
    u64 bytes;        // kFlush for a flush
    u64 signalOffset; // or kNoSignal
    u64 value;
    u32 region;
    u32 signalRegion;
    u64 commit; // written last: the peer, and the parity of the lap, so that no slot is ever cleared
};

// In pinned host memory.
struct Ring {
    alignas(128) u64 consumed;
    alignas(128) Command commands[kRingCommands];
};

// In device memory.
struct RingCursor {
    u64 tickets;
    u64 knownConsumed; // spares most commands a read across PCIe
};

// A peer sees a signal only after the puts that came before it. Both cover all that their thread has seen written.
struct Gin {
    Ring* ring;
    RingCursor* cursor;

    // Either may be empty. Waits while the ring is full, and returns the command's ticket.
    SHUNT_INLINE u64 send(const WaitGuard& guard, u32 operation, u32 peer, const Put& put,
                          const RemoteSignal& signal = {0, kNoSignal}) const {
        const u64 ticket = atomicAdd(&cursor->tickets, 1);
        if (ticket >= loadAcquire(&cursor->knownConsumed) + kRingCommands) {
            if (!guard.await<false>(&ring->consumed, ticket + 1 - kRingCommands, operation, peer)) return ticket;
            storeRelease(&cursor->knownConsumed, loadAcquire(&ring->consumed));
        }
        Command& slot = ring->commands[ticket % kRingCommands];
        slot.offset = put.offset;
        slot.source = put.source;
        slot.bytes = put.bytes;
        slot.signalOffset = signal.offset;
        slot.value = signal.value;
        slot.region = put.region;
        slot.signalRegion = signal.region;
        const u64 lap = ticket / kRingCommands + 1;
        storeRelease(&slot.commit, peer << kCommitPeerShift | (lap & 1));
        return ticket;
    }

    // Waits until the sources of all earlier puts may be overwritten. `peer` is only for the report of a timeout.
    SHUNT_INLINE void flush(const WaitGuard& guard, u32 operation, u32 peer) const {
        guard.await<false>(&ring->consumed, send(guard, operation, peer, {0, 0, 0, kFlush}) + 1, operation, peer);
    }
};

} // namespace shunt
