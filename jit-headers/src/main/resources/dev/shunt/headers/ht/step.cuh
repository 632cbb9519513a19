// What the high-throughput kernels share: their arguments, and where things are in one operation.
// Arguments.java, ForwardingTable.java, StagingLayout.java and PlanLayout.java describe the memory.
#pragma once

#include "ep/histogram.cuh"
#include "ep/received_topk.cuh"
#include "ep/route.cuh"
#include "ep/row_arguments.cuh"
#include "ep/step.cuh"

namespace shunt::ht {

using namespace ep;

// A chunk of tokens moves in one round, through one of this many slots of staging.
constexpr u32 kSlots = 4;

struct alignas(16) Peer {
    u32 node;
    u16 localRank; // its index in that node
    u16 column;    // of staging, where its rows go in dispatch
    u32 forwarder; // the rank of this node that carries its tokens: itself, or its forwarder
    u32 channel;   // its index among that forwarder's sources
};

// This rank's place among the nodes. It is its own first source, and its own forwarder on its own node. With
// masking, a forwarder or a source may be no rank, which is always absent.
struct ForwardingTable {
    const Peer* peers;
    const u32* localPeers;    // by local rank
    const u32* forwarders;    // by node
    const u32* channelsThere; // this rank's channel at each forwarder
    const u32* sources;       // by channel
    u32 node;
    u32 nodes;
    u32 localRanks;
    u32 channels;
};

struct Staging {
    u64 metadataBytes;
    u64 routingEntriesOffset; // in metadata
    u64 basesOffset;
    u64 placesOffset;
    u64 nodeSumsOffset;
    u64 columnBytes;   // from one writer's rows to the next one's
    u32 unstagedBytes; // of the start of each row: its payload, where only scales are staged
    u32 channelLimit;  // the most channels on any rank
};

// Memory that the network can reach: a buffer to receive in and one to send from, for each channel or node.
struct NetworkBuffers {
    u8* base;
    u64 halfBytes;
    u64 netBufferBytes;
    u32 count;
    u32 region;
};

// A token that this rank has work for.
struct alignas(8) TokenRecord {
    u32 token;
    u16 channel;
    u16 via; // if it is carried, its position in the source's packed chunk; if it arrives, the forwarder
};

// One of its top-k entries.
struct TopKRecord {
    Route route; // whose `partial` counts only the ranks of this node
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

// With masking, these follow the summary: the lane's view when the plan, and the forwarding table, were made. That of a
// void plan is 0.
constexpr u32 kViewsOffset = 16;

struct Views {
    u64 ofPlan;
    u64 ofForwarding;
};

// Token records are of two kinds: tokens that this rank carries for its node, and those that arrive from other
// forwarders.
enum Kind : u32 { kCarried, kArriving };

// What a handle keeps from `route`. Token records are in order of kind and then chunk, a chunk's own tokens first.
struct Plan {
    Summary* summary;
    int* counts;
    int* paddedCounts;
    int* offsets;
    int* expertSums;
    int* rankSums;
    u32* starts;   // [kind][chunks + 1]
    u32* exported; // [chunk][node]
    u32* imported; // [chunk][channel]
    u32* tickets;  // [stage][round]: how many blocks have finished
    Origin* origins;
    TokenRecord* records;
    TopKRecord* topKRecords;

    SHUNT_INLINE Views& views() const {
        return *reinterpret_cast<Views*>(reinterpret_cast<u8*>(summary) + kViewsOffset);
    }
};

struct Arguments {
    CommonArguments common;
    ForwardingTable forwarding;
    Staging staging;
    NetworkBuffers netBuffers;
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
    u32 paced;     // whether zero-copy rows are read in rounds
    u32 hasFewSms; // whether memory's latency limits it, and not its bandwidth

    TopK topK;
    ReceivedTopK receivedTopK;
    RowArguments tensors;
    u64 offer;           // the window offset of an output that peers may write, or of scales that are zero-copy
    float* givenWeights; // of each top-k record, if they were given to combine
    u32 mustDeliver;     // in dispatch: whether it has rows, and no staging for them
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
    if (warp == 2) prefetchStart(a.forwarding.peers, a.common.signals.ranks * sizeof(Peer));
    if (warp == 3) prefetchStart(a.forwarding.localPeers, a.forwarding.localRanks * sizeof(u32));
    if (warp == 4) prefetchStart(a.placement.table, a.placement.experts * sizeof(u32));
}

// The same for the first token records, which the rows of earlier kernels have pushed out of L2.
template <typename S>
SHUNT_INLINE void prefetchRecords(const Arguments& a) {
    const u32 offset = (threadIdx.x * gridDim.x + blockIdx.x) * kLineBytes;
    if (offset < a.batch * sizeof(TokenRecord)) prefetchToL2(reinterpret_cast<const u8*>(a.plan.records) + offset);
    if (offset < a.batch * S::kTopK * sizeof(TopKRecord))
        prefetchToL2(reinterpret_cast<const u8*>(a.plan.topKRecords) + offset);
}

struct Step : LaneStep<Arguments> {
    using LaneStep::LaneStep;

    SHUNT_INLINE const Peer& peer(u32 rank) const { return a.forwarding.peers[rank]; }

    SHUNT_INLINE u32 start(Kind kind, u32 chunk) const { return a.plan.starts[kind * (a.chunks + 1) + chunk]; }

    // The token record of one of this rank's own tokens.
    SHUNT_INLINE u32 recordOf(u32 token) const {
        return start(kCarried, token / a.chunkTokens) + token % a.chunkTokens;
    }

    SHUNT_INLINE u8* netReceiveBuffer(u32 index) const { return a.netBuffers.base + netBuffer(index); }

    SHUNT_INLINE u8* netSendBuffer(u32 index) const { return netReceiveBuffer(a.netBuffers.count + index); }

    // The column of staging for what a local peer sends back: with masking its own, and otherwise the usual one.
    SHUNT_INLINE u32 columnFor(u32 writer, u32 usual) const { return signals.masks ? peer(writer).column : usual; }

    // The network buffer in which a source gets what this rank sends back on a channel.
    SHUNT_INLINE u32 returnBuffer(u32 channel) const {
        if (!signals.masks || isAbsent(a.forwarding.sources[channel])) return a.forwarding.node;
        return a.forwarding.channelsThere[peer(a.forwarding.sources[channel]).node];
    }

    // What this rank's forwarder on another node has sent back.
    SHUNT_INLINE u8* returnedFrom(u32 node) const {
        return netReceiveBuffer(signals.masks ? peer(a.forwarding.forwarders[node]).channel : node);
    }

    // Copies part of a network buffer of this rank's to the same part of an internode peer's, and says that `rounds`
    // are filled. To itself, the rank only says so.
    SHUNT_INLINE void put(u32 peer, u32 fromBuffer, u32 toBuffer, u64 offset, u64 bytes, u32 rounds = 1) const {
        if (peer == rank()) return signals.raiseRounds(peer, kFilled, rounds);
        if (isAbsent(peer)) return;
        const Put part = {u32(a.netBuffers.region), netBuffer(toBuffer) + offset,
                          netBuffer(a.netBuffers.count + fromBuffer) + offset, bytes};
        signals.putAndRaiseRounds(peer, part, kFilled, rounds);
    }

    // For one warp: sends the start of its first network buffer to its forwarder on each other node, and says so.
    SHUNT_INLINE void putToForwarders(u64 bytes) const {
        const ForwardingTable& forwarding = a.forwarding;
        forEachLane(forwarding.nodes, [&](u32 node) {
            if (node != forwarding.node) put(forwarding.forwarders[node], 0, forwarding.channelsThere[node], 0, bytes);
        });
    }

    // For workers: waits until the ranks have each finished a number of rounds. False for a worker whose wait failed.
    SHUNT_INLINE bool awaitLocalPeers(Signal signal, u32 rounds) const {
        return holdsForAll(a.forwarding.localRanks, [&](u32 localRank) {
            const u32 localPeer = a.forwarding.localPeers[localRank];
            return localPeer == rank() || signals.awaitRounds(localPeer, signal, rounds);
        });
    }

    SHUNT_INLINE bool awaitEach(const u32* ranks, u32 count, Signal signal, u32 rounds) const {
        return holdsForAll(count, [&](u32 index) { return signals.awaitRounds(ranks[index], signal, rounds); });
    }

    // For one warp.
    SHUNT_INLINE void tellLocalPeers(Signal signal, u32 rounds) const {
        forEachLane(a.forwarding.localRanks, [&](u32 localRank) {
            if (a.forwarding.localPeers[localRank] != rank())
                signals.raiseRounds(a.forwarding.localPeers[localRank], signal, rounds);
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

    // For the whole block: whether the operation is given up, with masking. A local peer that is past the next barrier
    // has masked this rank, and may be overwriting what it would read.
    SHUNT_INLINE bool skips(bool usesPlan) const {
        if (!signals.masks) return false;
        SignalWindow& own = *a.common.signals.own;
        const u64 planned = a.plan.views().ofPlan;
        bool skipping = loadRelaxed(&own.skipping) != 0 || (usesPlan && (planned == 0 || planned != own.view));
#pragma unroll 1
        for (u32 localRank = threadIdx.x; localRank < a.forwarding.localRanks; localRank += kThreads) {
            const u32 localPeer = a.forwarding.localPeers[localRank];
            skipping |= !isAbsent(localPeer) && signals.peek(localPeer, kDone) > signals.nextBarrier();
        }
        skipping = uniform(__syncthreads_or(skipping));
        if (skipping && threadIdx.x == 0) storeRelaxed(&own.skipping, 1);
        __syncwarp();
        return skipping;
    }

    // False, with the fault reported, if a graph has been replayed on routing that its tensors do not fit.
    SHUNT_INLINE bool fitsPlan() const {
        const Summary summary = *a.plan.summary;
        const u32 needed = min(summary.total, a.capacity);
        if (summary.batch == a.batch && needed <= a.rows) return true;
        if (threadIdx.x == 0) a.common.guard.fail({kMisfit, a.common.operation, summary.batch, a.rows, needed});
        return false;
    }

private:
    SHUNT_INLINE u64 netBuffer(u32 index) const {
        return (signals.epoch & 1) * a.netBuffers.halfBytes + index * a.netBuffers.netBufferBytes;
    }
};

} // namespace shunt::ht
