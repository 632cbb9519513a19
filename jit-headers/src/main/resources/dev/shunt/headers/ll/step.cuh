// What the low-latency kernels share: their arguments, and one operation's view of its lane.
// Arguments.java, StagingLayout.java and HandleLayout.java describe the memory.
#pragma once

#include "ep/cargo.cuh"
#include "ep/labels.cuh"
#include "ep/route.cuh"
#include "ep/step.cuh"
#include "ep/tally.cuh"

namespace shunt::ll {

using namespace ep;

// Tokens, and places in a bucket, have this many bits.
constexpr u32 kIndexBits = 20;

struct Staging {
    u64 listingsOffset;
    u64 choicesOffset;
    u64 listBytes;
    u64 listStride; // from one source's list to the next one's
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

// What a worker knows of its entry of a listed token.
struct Listed {
    Listing listing;
    Choice choice;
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
    Frame frame;
    Staging staging;
    Mailboxes mailboxes;
    Kept kept;
    Placement placement;
    Buckets buckets; // see ll/tally.cuh
    u32 rankBuckets;
    u32 rankBucketsInverse; // 2^32 over that, rounded up
    u32 maxTokens;
    u32 localExperts;

    TopK topK; // with null ids when the kept routes are to be used
    Labels labels;
    Cargo cargo;
    u64 offer; // the place of scales that are lent
    int* counts;
    u32 batch;
};

struct Step : LaneStep<Arguments> {
    using LaneStep::LaneStep;

    // A split operation stages the rank's own rows too, so that the caller may reuse its input after the send.
    SHUNT_INLINE bool isSplit() const { return a.frame.phases != (kSend | kComplete); }

    // With far peers or masking, none does.
    SHUNT_INLINE bool lends() const { return !signals.anyFar && !signals.masks && isLent(note()); }

    // Masked ranks get no rows, and add nothing.
    SHUNT_INLINE Route unlessAbsent(Route route) const {
        return {route.exists() && isAbsent(route.rank()) ? Route::kNone : route.word};
    }

    // For workers, once they have stopped reading: gives borrowed memory back, and waits for this rank's own.
    SHUNT_INLINE void settle(bool borrows) const {
        if (anyWorker(borrows || (lends() && ranks() > 1)) && warpIndex() == 0) signals.exchangeDone(lends());
    }

    // The list that this rank writes for a peer, and the one that it reads from a source. Counts come first.
    SHUNT_INLINE u8* listFor(u32 peer) const {
        return isFar(peer) ? a.mailboxes.base + mailbox(ranks() + peer) : staged(peer, rank() * a.staging.listStride);
    }

    SHUNT_INLINE u8* listFrom(u32 source) const {
        return isFar(source) ? a.mailboxes.base + mailbox(source) : staged(rank(), source * a.staging.listStride);
    }

    static SHUNT_INLINE u32* counts(u8* list) { return reinterpret_cast<u32*>(list); }

    SHUNT_INLINE Listing* listings(u8* list) const {
        return reinterpret_cast<Listing*>(list + a.staging.listingsOffset);
    }

    SHUNT_INLINE Choice* choices(u8* list) const { return reinterpret_cast<Choice*>(list + a.staging.choicesOffset); }

    // Lanes past the last entry get that one.
    template <typename S>
    SHUNT_INLINE Listed listed(u8* list, u32 position) const {
        return {listings(list)[position], choices(list)[position * S::kTopK + min(Entry<S>::k(), S::kTopK - 1)]};
    }

    SHUNT_INLINE u8* farRows(u8* list) const { return list + a.staging.listBytes; }

    // Where `source`'s rows are in the staging of `owner`: its outbox, by token, or a mirror, in the order of the list.
    SHUNT_INLINE u8* stagedRows(u32 owner, u32 source) const {
        return staged(owner, a.staging.rowsOffset + source * a.staging.mirrorBytes);
    }

    // Sends part of the mailbox for a far peer.
    SHUNT_INLINE void put(u32 peer, u64 offset, u64 bytes) const {
        signals.put(peer, a.mailboxes.region, mailbox(rank()) + offset, mailbox(ranks() + peer) + offset, bytes);
    }

private:
    SHUNT_INLINE u64 mailbox(u32 index) const {
        return (signals.epoch & 1) * a.mailboxes.halfBytes + index * a.mailboxes.mailboxBytes;
    }
};

} // namespace shunt::ll
