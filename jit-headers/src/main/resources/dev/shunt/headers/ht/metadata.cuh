// The first half of `route`: a rank describes its tokens in metadata, which one forwarder on each node then shows to
// its local peers.
#pragma once

#include "ht/step.cuh"

namespace shunt::ht {

// A top-k entry, and how many earlier tokens of its chunk go to the same expert, rank and node.
struct alignas(16) RoutingEntry {
    Route route;
    float weight;
    u16 inExpert;
    u16 inRank;
    u16 inNode;
    u16 first;
};

// The number of tokens; for each bucket, the count before each chunk and then the total; and the routing entries.
struct Metadata {
    static constexpr u32 kCountsOffset = 16;
    const Arguments& a;
    u8* base;

    SHUNT_INLINE u32& batch() const { return *reinterpret_cast<u32*>(base); }

    SHUNT_INLINE u32* before(u32 bucket) const {
        return reinterpret_cast<u32*>(base + kCountsOffset) + bucket * (a.chunks + 1);
    }

    SHUNT_INLINE u32 total(u32 bucket) const { return before(bucket)[a.chunks]; }

    SHUNT_INLINE u32 countIn(u32 bucket, u32 chunk) const { return before(bucket)[chunk + 1] - before(bucket)[chunk]; }

    SHUNT_INLINE RoutingEntry* routingEntries() const {
        return reinterpret_cast<RoutingEntry*>(base + a.staging.routingEntriesOffset);
    }

    SHUNT_INLINE u64 bytes(u32 topK) const {
        return a.staging.routingEntriesOffset + u64(batch()) * topK * sizeof(RoutingEntry);
    }

    // For the workers of the grid.
    SHUNT_INLINE void copyTo(u8* target, u32 topK) const {
        Step::forEachOfGrid(bytes(topK) / sizeof(uint4), [&](u64 index) {
            reinterpret_cast<uint4*>(target)[index] = reinterpret_cast<const uint4*>(base)[index];
        });
    }
};

SHUNT_INLINE Metadata metadataAt(const Step& step, u32 forwarder, u32 channel) {
    return {step.a, step.staged(forwarder, channel * step.a.staging.metadataBytes)};
}

SHUNT_INLINE Metadata metadataOf(const Step& step, u32 source) {
    return metadataAt(step, step.peer(source).forwarder, step.peer(source).channel);
}

SHUNT_INLINE u32 rankBucket(const Step& step, u32 rank) {
    return rank * step.a.rankBuckets;
}

SHUNT_INLINE u32 expertBucket(const Step& step, Route route) {
    return rankBucket(step, route.rank()) + 1 + route.localExpert();
}

SHUNT_INLINE u32 nodeBucket(const Step& step, u32 node) {
    return rankBucket(step, step.ranks()) + node;
}

SHUNT_INLINE u32 batchOf(const Step& step, u32 source) {
    return step.isAbsent(source) ? 0 : metadataOf(step, source).batch();
}

// Numbers the tokens within each chunk, and counts them. A block takes whole chunks.
template <typename S>
struct Counter {
    using E = Entry<S>;
    const Step& step;
    Histogram& histogram;

    SHUNT_INLINE void run() const {
        const Arguments& a = step.a;
        const Metadata metadata = metadataAt(step, step.rank(), 0);
        if (blockIdx.x == 0 && threadIdx.x == 0) metadata.batch() = a.batch;
#pragma unroll 1
        for (u32 chunk = blockIdx.x; chunk * a.chunkTokens < a.batch; chunk += gridDim.x) {
            const Span<S> span = {chunk * a.chunkTokens, min(a.batch, (chunk + 1) * a.chunkTokens)};
            prefetchChunk(chunk + gridDim.x);
            const u32 tileRows = min(S::kTileRows, a.buckets.chunkTokens());
#pragma unroll 1
            for (u32 token = span.first; token < span.end; token += tileRows) {
                routingEntry(metadata, span.tileAt(token, token + tileRows), token == span.first);
            }
#pragma unroll 1
            for (u32 bucket = threadIdx.x; bucket < a.buckets.count; bucket += kWorkers) {
                metadata.before(bucket)[chunk + 1] = histogram.total(a.buckets, bucket);
            }
            awaitPrefetches();
            syncWorkers(); // the next chunk clears the histogram
        }
    }

private:
    // By the last workers, which a short chunk leaves idle.
    SHUNT_INLINE void prefetchChunk(u32 chunk) const {
        const Arguments& a = step.a;
        const u32 entry = (kWorkers - 1 - threadIdx.x) * (kSectorBytes / sizeof(i64));
        const u32 index = chunk * a.chunkTokens * S::kTopK + entry;
        if (entry >= a.chunkTokens * S::kTopK || index >= a.batch * S::kTopK) return;
        prefetch(static_cast<const u8*>(a.topK.ids) + index * a.topK.idBytes);
        if (a.topK.weights != nullptr) prefetch(a.topK.weights + index);
    }

    SHUNT_INLINE void routingEntry(const Metadata& metadata, const Span<S>& tile, bool startsChunk) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 token = tile.first + E::row();
        const u32 index = token * S::kTopK + E::k();
        const i64 id = present ? a.topK.idAt(index) : -1;
        float weight = present ? a.topK.weightAt(index) : 0.0f;
        startsChunk ? histogram.clear(a.buckets) : histogram.advance(a.buckets);
        if (id != -1 && !a.placement.holds(id)) step.reportInput(kBadId, token, id, a.placement.experts);
        __syncwarp();
        const Route chosen = a.placement.locate(id, token);
        typename E::Mask sameRank;
        u32 first;
        const Route route = resolve<S>(chosen, weight, sameRank, first);
        const Route marked = {route.exists() ? route.word : 0}; // any buckets will do for none
        const u32 buckets[] = {expertBucket(step, marked), rankBucket(step, marked.rank()),
                               nodeBucket(step, S::kMultiNode ? step.peer(marked.rank()).node : 0)};

        syncWorkers();
        for (const u32 bucket : buckets) {
            if (route.exists()) histogram.mark(a.buckets, bucket, E::row());
        }
        syncWorkers();
        if (present) {
            u32 numbers[3];
            histogram.number(a.buckets, buckets, route.exists() ? E::row() : 0, numbers);
            metadata.routingEntries()[index] = {route,           weight,          u16(numbers[0]),
                                                u16(numbers[1]), u16(numbers[2]), u16(first)};
        }
        syncWorkers();
    }
};

// Turns the counts of the chunks into counts before them. A warp takes a bucket.
SHUNT_INLINE void sumChunks(const Step& step) {
    const Arguments& a = step.a;
    const Metadata metadata = metadataAt(step, step.rank(), 0);
#pragma unroll 1
    for (u32 bucket = warpIndex() * gridDim.x + blockIdx.x; bucket < a.buckets.count;
         bucket += kWorkerWarps * gridDim.x) {
        constexpr u32 kPerLane = 4;
        u32* before = metadata.before(bucket);
        u32 sum = 0;
        if (laneIndex() == 0) before[0] = 0;
#pragma unroll 1
        for (u32 base = 0; base < a.chunks; base += kPerLane * kWarpSize) {
            u32 counts[kPerLane];
#pragma unroll
            for (u32 i = 0; i < kPerLane; ++i) {
                const u32 chunk = base + i * kWarpSize + laneIndex();
                counts[i] = chunk * a.chunkTokens < a.batch ? before[chunk + 1] : 0;
            }
#pragma unroll
            for (u32 i = 0; i < kPerLane; ++i) {
                const u32 chunk = base + i * kWarpSize + laneIndex();
                const u32 through = sum + warpPrefixSum(counts[i]);
                if (chunk < a.chunks) before[chunk + 1] = through;
                sum = __shfl_sync(kWholeWarp, through, kWarpSize - 1);
            }
        }
    }
}

} // namespace shunt::ht
