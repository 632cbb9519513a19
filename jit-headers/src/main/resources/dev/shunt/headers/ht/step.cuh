// What the high-throughput kernels share: their arguments, and where things are in one operation.
// Arguments.java, ForwardingTable.java, StagingLayout.java and PlanLayout.java describe the memory.
#pragma once

#include "ep/cargo.cuh"
#include "ep/labels.cuh"
#include "ep/route.cuh"
#include "ep/step.cuh"
#include "ep/tally.cuh"

namespace shunt::ht {

using namespace ep;

// A chunk of tokens moves in one round, through one of this many slots of staging.
constexpr u32 kSlots = 4;

struct alignas(16) Peer {
    u32 node;
    u32 seat;   // its index in that node
    u32 agent;  // the rank of this node that carries its tokens: itself, or its forwarder
    u32 stream; // its index among that agent's sources
};

// This rank's place among the nodes. It is its own first source, and its own forwarder on its own node.
struct Rails {
    const Peer* peers;
    const u32* neighbours;   // by seat
    const u32* forwarders;   // by node
    const u32* streamsThere; // this rank's stream at each forwarder
    const u32* sources;      // by stream
    u32 node;
    u32 nodes;
    u32 seats;
    u32 streams;
};

struct Staging {
    u64 manifestBytes;
    u64 claimsOffset; // in a manifest
    u64 basesOffset;
    u64 placesOffset;
    u64 nodeSumsOffset;
    u64 columnBytes; // from one share's or mirror's rows to the next one's
    u32 mirrored;
    u32 streamLimit; // the most streams on any rank
};

// Memory that the network can reach: a box to receive in and one to send from, for each stream or node.
struct Boxes {
    u8* base;
    u64 halfBytes;
    u64 boxBytes;
    u32 count;
    u32 region;
};

// A token that this rank has work for.
struct alignas(8) Visit {
    u32 token;
    u16 stream;
    u16 via; // if it is carried, its position in the source's packed chunk; if it arrives, the agent
};

// One of its top-k entries.
struct Leg {
    Route route; // whose share counts only the ranks of this node
    int slot;    // the received row that it becomes; -1 unless it has one on this node
    float weight;
};

// What more is known of an entry of this rank's own.
struct alignas(4) Origin {
    u16 position; // in the packed chunk for its node
    u16 first;    // the first entry with the same id
};

struct Summary {
    u32 total;
    u32 batch;
    u32 rounds;
};

// Visits are of two kinds: tokens that this rank carries for its node, and those that arrive from other agents.
enum Kind : u32 { kCarried, kArriving };

// What a handle keeps from `route`. Visits are in order of kind and then chunk, a chunk's own tokens first.
struct Plan {
    Summary* summary;
    int* counts;
    int* paddedCounts;
    int* offsets;
    u32* starts;   // [kind][chunks + 1]
    u32* exported; // [chunk][node]
    u32* imported; // [chunk][stream]
    u32* tickets;  // [stage][round]: how many blocks have finished
    Origin* origins;
    Visit* visits;
    Leg* legs;
};

struct Arguments {
    Frame frame;
    Rails rails;
    Staging staging;
    Boxes boxes;
    Plan plan;
    Placement placement;
    Buckets buckets; // each rank's, followed by its experts'; then each node's
    u32 rankBuckets;
    u32 localExperts;
    u32 maxTokens;
    u32 chunkTokens;
    u32 chunks;
    u32 alignment;
    u32 capacity;
    u32 failsOnOverflow;
    u32 lag;
    u32 paced; // whether to keep to rounds even if no row is staged

    TopK topK;
    Labels labels; // with null weights if there are none to write
    Cargo cargo;
    u64 offer; // the place of an output that peers may write, or of scales that are lent
    u32 batch;
    u32 rows; // of the tensor on the experts' side
    u32 weighted;
    u32 fromTick; // for a kernel that is launched stage by stage, the stage
    u32 toTick;
    u32 earlyRounds; // of the first stage, which a split send has done
};

// Starts the reads of small tables, which a kernel would otherwise wait for one after another. A warp takes each.
SHUNT_INLINE void prefetchTables(const Arguments& a) {
    const u32 warp = threadIdx.x / kWarpSize;
    if (warp == 0) prefetchStart(a.plan.summary, sizeof(Summary));
    if (warp == 1) prefetchStart(a.plan.starts, 2 * (a.chunks + 1) * sizeof(u32));
    if (warp == 2) prefetchStart(a.rails.peers, a.frame.signals.ranks * sizeof(Peer));
    if (warp == 3) prefetchStart(a.rails.neighbours, a.rails.seats * sizeof(u32));
    if (warp == 4) prefetchStart(a.placement.table, a.placement.experts * sizeof(u32));
}

// The same for the first visits, which the rows of earlier kernels have pushed out of L2.
template <typename S>
SHUNT_INLINE void prefetchVisits(const Arguments& a) {
    const u32 offset = (threadIdx.x * gridDim.x + blockIdx.x) * kLineBytes;
    if (offset < a.batch * sizeof(Visit)) prefetchToL2(reinterpret_cast<const u8*>(a.plan.visits) + offset);
    if (offset < a.batch * S::kTopK * sizeof(Leg)) prefetchToL2(reinterpret_cast<const u8*>(a.plan.legs) + offset);
}

struct Step : LaneStep<Arguments> {
    using LaneStep::LaneStep;

    SHUNT_INLINE const Peer& peer(u32 rank) const { return a.rails.peers[rank]; }

    SHUNT_INLINE u32 start(Kind kind, u32 chunk) const { return a.plan.starts[kind * (a.chunks + 1) + chunk]; }

    // The visit of one of this rank's own tokens.
    SHUNT_INLINE u32 visitOf(u32 token) const { return start(kCarried, token / a.chunkTokens) + token % a.chunkTokens; }

    SHUNT_INLINE u8* inBox(u32 index) const { return a.boxes.base + box(index); }

    SHUNT_INLINE u8* outBox(u32 index) const { return inBox(a.boxes.count + index); }

    // Copies part of a box of this rank's to the same part of a far peer's.
    SHUNT_INLINE void put(u32 peer, u32 fromBox, u32 toBox, u64 offset, u64 bytes) const {
        signals.put(peer, a.boxes.region, box(toBox) + offset, box(a.boxes.count + fromBox) + offset, bytes);
    }

    // For workers: waits until the ranks have each finished a number of rounds. False for a worker whose wait failed.
    SHUNT_INLINE bool awaitNeighbours(Signal signal, u32 rounds) const {
        return holdsForAll(a.rails.seats, [&](u32 seat) {
            const u32 neighbour = a.rails.neighbours[seat];
            return neighbour == rank() || signals.awaitRounds(neighbour, signal, rounds);
        });
    }

    SHUNT_INLINE bool awaitEach(const u32* ranks, u32 count, Signal signal, u32 rounds) const {
        return holdsForAll(count, [&](u32 index) { return signals.awaitRounds(ranks[index], signal, rounds); });
    }

    // For one warp.
    SHUNT_INLINE void tellNeighbours(Signal signal, u32 rounds) const {
        forEachLane(a.rails.seats, [&](u32 seat) {
            if (a.rails.neighbours[seat] != rank()) signals.raiseRounds(a.rails.neighbours[seat], signal, rounds);
        });
    }

    template <typename Action>
    static SHUNT_INLINE void forEachLane(u32 count, Action action) {
#pragma unroll 1
        for (u32 index = laneIndex(); index < count; index += kWarpSize) action(index);
        __syncwarp();
    }

    // Shares `count` items out among the workers of the grid.
    template <typename Action>
    static SHUNT_INLINE void forEachOfGrid(u64 count, Action action) {
#pragma unroll 1
        for (u64 index = blockIdx.x * kWorkers + threadIdx.x; index < count; index += gridDim.x * kWorkers) {
            action(index);
        }
        __syncwarp();
    }

    // False, with the fault reported, if a graph has been replayed on routing that its tensors do not fit.
    SHUNT_INLINE bool fitsPlan() const {
        const Summary summary = *a.plan.summary;
        const u32 needed = min(summary.total, a.capacity);
        if (summary.batch == a.batch && needed <= a.rows) return true;
        if (threadIdx.x == 0) a.frame.watch.fail({kMisfit, a.frame.operation, summary.batch, a.rows, needed});
        return false;
    }

private:
    SHUNT_INLINE u64 box(u32 index) const {
        return (signals.epoch & 1) * a.boxes.halfBytes + index * a.boxes.boxBytes;
    }
};

} // namespace shunt::ht
