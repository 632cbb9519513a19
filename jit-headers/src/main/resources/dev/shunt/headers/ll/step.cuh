// What the low-latency kernels share: their arguments, and one operation's view of its lane.
// Arguments.java, StagingLayout.java and HandleLayout.java describe the memory.
#pragma once

#include "comm/signals.cuh"
#include "comm/windows.cuh"
#include "ep/route.cuh"

namespace shunt::ll {

using namespace ep;

enum Phase : u32 { kSend = 1, kComplete = 2 };

// Dispatch's note says how the rows moved.
enum Transfer : u64 { kPulled, kPushed };

constexpr u32 kMaxBuckets = 4608;

// Tokens, and places in a bucket, have this many bits.
constexpr u32 kIndexBits = 20;

struct Staging {
    u8* own;
    u8* const* windows; // by rank
    u64 halfBytes;
    u64 listingsOffset;
    u64 choicesOffset;
    u64 listBytes;
    u64 slotsOffset;
    u64 rowsOffset;
    u64 mirrorBytes; // from one source's rows to the next one's; 0 where there is only an outbox
    u64 inboxShares;
};

// For each far peer, a mailbox to receive in and one to send from: a list, and then rows in its order.
struct Mailboxes {
    u8* base;
    u64 halfBytes;
    u64 mailboxBytes;
    u64 region;
};

// A token, in the list that its source sends to a rank.
struct alignas(8) Listing {
    static constexpr u32 kInOutbox = 1u << 31; // a hint for the source itself

    u32 shareAndToken;
    u32 choices; // a mask of its top-k entries that are routed to this rank

    SHUNT_INLINE u32 share() const { return shareAndToken >> kIndexBits & 31; }

    SHUNT_INLINE u32 token() const { return shareAndToken & ((1u << kIndexBits) - 1); }
};

// One of those entries.
struct alignas(8) Choice {
    u32 expertAndIndex;
    float weight;

    SHUNT_INLINE u32 localExpert() const { return expertAndIndex >> kIndexBits; }

    // How many earlier tokens of the source chose the same expert.
    SHUNT_INLINE u32 index() const { return expertAndIndex & ((1u << kIndexBits) - 1); }
};

// A token that reached this rank, and the row of its home's inbox that this rank's share goes to.
struct alignas(8) Home {
    u32 token; // for a far home, its position in that rank's list instead
    u16 rank;
    u16 share;
};

// One top-k entry of such a token: the received row that it became (or -1), and that row's weight in combine.
struct alignas(8) Output {
    int slot;
    float weight;
};

// The tokens that reached a rank are numbered by source. Its own skip staging, unless the operation is split.
struct Arrivals {
    u32 total;
    u32 ownFirst;
    u32 ownCount;

    SHUNT_INLINE u32 staged(bool split) const { return split ? total : total - ownCount; }

    SHUNT_INLINE u32 ofStaged(bool split, u32 index) const {
        return split || index < ownFirst ? index : index + ownCount;
    }
};

// What a handle keeps from dispatch.
struct Kept {
    u32* routes;
    float* weights;
    int* ownSlots; // for an entry routed to a far rank, the token's position in that rank's list
    u32* sourceCounts;
    Arrivals* arrivals;
    Home* homes;
    Output* outputs;
};

struct Arguments {
    Watch watch;
    SignalArguments signals;
    Staging staging;
    Mailboxes mailboxes;
    Kept kept;
    Placement placement;
    u8* const* windowTable;
    const int* expertIds; // the number that the caller knows each local expert by
    u32 maxTokens;
    u32 localExperts;
    u32 rankBuckets; // see tally.cuh
    u32 chunkWords;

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
    const Signals signals;
    const bool failed; // earlier, so this operation must touch no peer's memory

    // Synchronizes the whole block.
    SHUNT_INLINE Step(const Arguments& arguments, bool anyFar)
        : a(arguments),
          signals{a.signals, a.watch, a.signals.own->epoch + sends(), a.operation, anyFar},
          failed(uniform(__syncthreads_or(a.watch.hasFailed()))) {}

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
        return reinterpret_cast<T*>(window + (signals.epoch & 1) * a.staging.halfBytes + offset);
    }

    SHUNT_INLINE bool isFar(u32 peer) const { return signals.isFar(peer); }

    // The list that this rank writes for a peer, and the one that it reads from a source. Counts come first.
    SHUNT_INLINE u8* listFor(u32 peer) const {
        return isFar(peer) ? a.mailboxes.base + mailbox(ranks() + peer) : staged(peer, rank() * a.staging.listBytes);
    }

    SHUNT_INLINE u8* listFrom(u32 source) const {
        return isFar(source) ? a.mailboxes.base + mailbox(source) : staged(rank(), source * a.staging.listBytes);
    }

    static SHUNT_INLINE u32* counts(u8* list) { return reinterpret_cast<u32*>(list); }

    SHUNT_INLINE Listing* listings(u8* list) const {
        return reinterpret_cast<Listing*>(list + a.staging.listingsOffset);
    }

    SHUNT_INLINE Choice* choices(u8* list) const { return reinterpret_cast<Choice*>(list + a.staging.choicesOffset); }

    SHUNT_INLINE u8* farRows(u8* list) const { return list + a.staging.listBytes; }

    // Sends part of the mailbox for a far peer.
    SHUNT_INLINE void put(u32 peer, u64 offset, u64 bytes) const {
        signals.put(peer, a.mailboxes.region, mailbox(rank()) + offset, mailbox(ranks() + peer) + offset, bytes);
    }

    // A block serves every peer whose rank is its index, modulo the grid.
    template <typename Action>
    SHUNT_INLINE void forEachServedPeer(Action action) const {
        signals.forEachPeer(action, blockIdx.x, gridDim.x);
    }

    // For the signalling warp. Notes go early, so that no signal's fence has to wait for one.
    SHUNT_INLINE void sendNotes() const {
        forEachServedPeer([&](u32 peer) { signals.sendNote(peer, a.note); });
    }

    // Waits for a signal from every peer, then synchronizes. False for all on failure.
    SHUNT_INLINE bool await(Signal signal) const {
        return forEachSource([&](u32 source) { return source == rank() || signals.await(source, signal); });
    }

    // Calls `accept(source, note)` for every rank, which must be ready, then synchronizes. False for all on failure.
    template <typename Accept>
    SHUNT_INLINE bool readNotes(Accept accept) const {
        return forEachSource([&](u32 source) {
            u64 note = a.note;
            const bool inStep = source == rank() || signals.readNote(source, note);
            if (inStep) accept(source, note);
            return inStep;
        });
    }

private:
    SHUNT_INLINE u64 mailbox(u32 index) const {
        return (signals.epoch & 1) * a.mailboxes.halfBytes + index * a.mailboxes.mailboxBytes;
    }

    // On the last workers, which other work leaves idle.
    template <typename Action>
    SHUNT_INLINE bool forEachSource(Action succeeds) const {
        bool lost = false;
#pragma unroll 1
        for (u32 source = kWorkers - 1 - threadIdx.x; source < ranks() && !lost; source += kWorkers) {
            lost = !succeeds(source);
        }
        __syncwarp();
        return !anyWorker(lost);
    }
};

} // namespace shunt::ll
