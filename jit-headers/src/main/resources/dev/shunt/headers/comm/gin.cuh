// GPU-initiated networking: kernels reach internode peers by appending to a ring that a proxy thread drains.
// The host half is Ring.java.
#pragma once

#include "comm/wait_guard.cuh"

namespace shunt {

struct alignas(32) Command {
    u64 offset; // in the peer's part of the region
    u64 source; // a put: the offset in this rank's part; a signal: the value
    u64 bytes;  // 0 for a signal, and kFlush for a flush
    u64 commit; // written last: region, peer, and the parity of the lap, so that no slot is ever cleared
};

constexpr u32 kRingCommands = 1024;
constexpr u64 kFlush = ~0ull;
constexpr u32 kCommitPeerShift = 1;
constexpr u32 kCommitRegionShift = 32;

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

    SHUNT_INLINE void put(const WaitGuard& guard, u32 operation, u32 peer, u32 region, u64 offset, u64 source,
                          u64 bytes) const {
        if (bytes != 0) append(guard, operation, peer, region, {offset, source, bytes});
    }

    SHUNT_INLINE void signal(const WaitGuard& guard, u32 operation, u32 peer, u32 region, u64 offset, u64 value) const {
        append(guard, operation, peer, region, {offset, value, 0});
    }

    // Waits until the sources of all earlier puts may be overwritten. `peer` is only for the report of a timeout.
    SHUNT_INLINE void flush(const WaitGuard& guard, u32 operation, u32 peer) const {
        guard.await<false>(&ring->consumed, append(guard, operation, peer, 0, {0, 0, kFlush}) + 1, operation, peer);
    }

private:
    // Returns the command's ticket.
    SHUNT_INLINE u64 append(const WaitGuard& guard, u32 operation, u32 peer, u32 region, const Command& command) const {
        const u64 ticket = atomicAdd(&cursor->tickets, 1);
        if (ticket >= loadAcquire(&cursor->knownConsumed) + kRingCommands) {
            if (!guard.await<false>(&ring->consumed, ticket + 1 - kRingCommands, operation, peer)) return ticket;
            storeRelease(&cursor->knownConsumed, loadAcquire(&ring->consumed));
        }
        Command& slot = ring->commands[ticket % kRingCommands];
        slot.offset = command.offset;
        slot.source = command.source;
        slot.bytes = command.bytes;
        const u64 lap = ticket / kRingCommands + 1;
        storeRelease(&slot.commit, u64(region) << kCommitRegionShift | peer << kCommitPeerShift | (lap & 1));
        return ticket;
    }
};

} // namespace shunt
