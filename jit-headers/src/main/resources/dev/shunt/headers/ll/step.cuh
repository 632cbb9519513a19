// What the low-latency kernels share: their arguments, and one operation's view of its lane.
// Arguments.java, StagingLayout.java and HandleLayout.java describe the memory.
#pragma once

#include "comm/signals.cuh"
#include "comm/windows.cuh"
#include "ep/route.cuh"

namespace shunt::ll {

using namespace ep;

enum Phase : u32 { kSend = 1, kComplete = 2 };

// Dispatch's note is the number of tokens, with this bit set if their rows were pushed.
constexpr u64 kPushed = 1ull << 32;

struct Staging {
    u8* own;
    u8* const* windows; // by rank
    u64 halfBytes;
    u64 weightsOffset;
    u64 slotsOffset;
    u64 rowsOffset;
    u64 mirrorBytes;   // from one source's rows to the next one's; 0 where there is only an outbox
    u32 sourceEntries; // from one source's routes, or weights, to the next one's
    u32 inboxShares;
};

// A token that reached this rank, and the row of its home's inbox that this rank's share goes to.
struct alignas(8) Home {
    u32 token;
    u16 rank;
    u16 share;
};

// One top-k entry of such a token: the received row that it became (or -1), and that row's weight in combine.
struct alignas(8) Arrival {
    int slot;
    float weight;
};

// What a handle keeps from dispatch. Peers' tokens are listed upwards from index maxTokens and the rank's own
// downwards from it, so that a combine which skips its own still has one range.
struct Kept {
    u32* routes;
    float* weights;
    int* ownSlots;
    u32* arrivalCounts; // from peers, then own
    Home* homes;
    Arrival* arrivals;
};

struct Arguments {
    Watch watch;
    Signals signals;
    Staging staging;
    Kept kept;
    Placement placement;
    u8* const* windowTable;
    const int* expertIds; // the number that the caller knows each local expert by
    u32 maxTokens;
    u32 localExperts;

    const u8* input;
    u8* output;
    const void* ids; // null when the kept routes are to be used
    const float* weights;
    int* counts;
    void* receivedIds;
    float* receivedWeights;
    u64 note;
    u32 operation;
    u32 phases;
    u32 batch;
    u32 idBytes;
    u32 receivedIdBytes;
};

struct Step {
    const Arguments& a;
    u64 epoch;
    bool failed; // may differ between workers, so it must never decide whether one reaches a barrier

    SHUNT_INLINE explicit Step(const Arguments& arguments)
        : a(arguments), epoch(a.signals.own->epoch + sends()), failed(a.watch.hasFailed()) {}

    SHUNT_INLINE bool sends() const { return a.phases & kSend; }

    SHUNT_INLINE bool completes() const { return a.phases & kComplete; }

    // A split operation stages the rank's own rows too, so that the caller may reuse its input after the send.
    SHUNT_INLINE bool isSplit() const { return a.phases != (kSend | kComplete); }

    SHUNT_INLINE u32 rank() const { return a.signals.rank; }

    SHUNT_INLINE u32 ranks() const { return a.signals.ranks; }

    // Two halves suffice: a peer signals step n+1 only after it has finished reading step n.
    template <typename T = u8>
    SHUNT_INLINE T* staged(u32 owner, u64 offset) const {
        u8* window = owner == rank() ? a.staging.own : a.staging.windows[owner];
        return reinterpret_cast<T*>(window + (epoch & 1) * a.staging.halfBytes + offset);
    }

    SHUNT_INLINE void raiseReady() const { a.signals.raiseReady(a.watch, epoch, {a.operation, a.note}); }

    // Calls `accept(source, note)` for every rank once it is ready, then synchronizes. False for all on failure.
    template <typename Accept>
    SHUNT_INLINE bool awaitSources(Accept accept) const {
        bool lost = failed;
        for (u32 source = threadIdx.x; source < ranks() && !lost; source += kWorkers) {
            u64 note = a.note;
            lost = source != rank() && !a.signals.awaitReady(a.watch, epoch, a.operation, source, note);
            if (!lost) accept(source, note);
        }
        return !anyWorker(lost);
    }
};

} // namespace shunt::ll
