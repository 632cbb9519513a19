// The first half of `route`: a rank describes its tokens in a manifest, which one agent on each node then shows to its
// neighbours.
#pragma once

#include "ht/step.cuh"

namespace shunt::ht {

// A top-k entry, and how many earlier tokens of its chunk go to the same expert, rank and node.
struct alignas(16) Claim {
    Route route;
    float weight;
    u16 inExpert;
    u16 inRank;
    u16 inNode;
    u16 first;
};

// The number of tokens; for each bucket, the count before each chunk and then the total; and the claims.
struct Manifest {
    static constexpr u32 kCountsOffset = 16;
    const Arguments& a;
    u8* base;

    SHUNT_INLINE u32& batch() const { return *reinterpret_cast<u32*>(base); }

    SHUNT_INLINE u32* before(u32 bucket) const {
        return reinterpret_cast<u32*>(base + kCountsOffset) + bucket * (a.chunks + 1);
    }

    SHUNT_INLINE u32 total(u32 bucket) const { return before(bucket)[a.chunks]; }

    SHUNT_INLINE u32 countIn(u32 bucket, u32 chunk) const { return before(bucket)[chunk + 1] - before(bucket)[chunk]; }

    SHUNT_INLINE Claim* claims() const { return reinterpret_cast<Claim*>(base + a.staging.claimsOffset); }

    SHUNT_INLINE u64 bytes(u32 topK) const { return a.staging.claimsOffset + u64(batch()) * topK * sizeof(Claim); }

    // For the workers of the grid.
    SHUNT_INLINE void copyTo(u8* target, u32 topK) const {
        Step::forEachOfGrid(bytes(topK) / sizeof(uint4), [&](u64 index) {
            reinterpret_cast<uint4*>(target)[index] = reinterpret_cast<const uint4*>(base)[index];
        });
    }
};

SHUNT_INLINE Manifest manifestAt(const Step& step, u32 agent, u32 stream) {
    return {step.a, step.staged(agent, stream * step.a.staging.manifestBytes)};
}

SHUNT_INLINE Manifest manifestOf(const Step& step, u32 source) {
    return manifestAt(step, step.peer(source).agent, step.peer(source).stream);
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

// Numbers the tokens within each chunk, and counts them. A block takes whole chunks.
template <typename S>
struct Counter {
    using E = Entry<S>;
    const Step& step;
    Tally& tally;

    SHUNT_INLINE void run() const {
        const Arguments& a = step.a;
        const Manifest manifest = manifestAt(step, step.rank(), 0);
        if (blockIdx.x == 0 && threadIdx.x == 0) manifest.batch() = a.batch;
#pragma unroll 1
        for (u32 chunk = blockIdx.x; chunk * a.chunkTokens < a.batch; chunk += gridDim.x) {
            const Span<S> span = {chunk * a.chunkTokens, min(a.batch, (chunk + 1) * a.chunkTokens)};
            prefetchChunk(chunk + gridDim.x);
            const u32 tileRows = min(S::kTileRows, a.buckets.chunkTokens());
#pragma unroll 1
            for (u32 token = span.first; token < span.end; token += tileRows) {
                claim(manifest, span.tileAt(token, token + tileRows), token == span.first);
            }
#pragma unroll 1
            for (u32 bucket = threadIdx.x; bucket < a.buckets.count; bucket += kWorkers) {
                manifest.before(bucket)[chunk + 1] = tally.total(a.buckets, bucket);
            }
            awaitPrefetches();
            syncWorkers(); // the next chunk clears the tally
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
        prefetch(a.topK.weights + index);
    }

    SHUNT_INLINE void claim(const Manifest& manifest, const Span<S>& tile, bool startsChunk) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 token = tile.first + E::row();
        const u32 index = token * S::kTopK + E::k();
        const i64 id = present ? a.topK.idAt(index) : -1;
        float weight = present ? a.topK.weights[index] : 0.0f;
        startsChunk ? tally.clear(a.buckets) : tally.advance(a.buckets);
        if (id != -1 && !a.placement.holds(id)) step.reportInput(kBadId, token, id, a.placement.experts);
        __syncwarp();
        const Route chosen = a.placement.locate(id);
        u32 sameRank;
        const Route route = resolve<S>(chosen, weight, sameRank);
        const u32 first = __ffs(E::matching(chosen.word)) - 1;
        const Route marked = {route.exists() ? route.word : 0}; // any buckets will do for none
        const u32 buckets[] = {expertBucket(step, marked), rankBucket(step, marked.rank()),
                               nodeBucket(step, S::kAnyFar ? step.peer(marked.rank()).node : 0)};

        syncWorkers();
        for (const u32 bucket : buckets) {
            if (route.exists()) tally.mark(a.buckets, bucket, E::row());
        }
        syncWorkers();
        if (present) {
            u32 numbers[3];
            tally.number(a.buckets, buckets, route.exists() ? E::row() : 0, numbers);
            manifest.claims()[index] = {route, weight, u16(numbers[0]), u16(numbers[1]), u16(numbers[2]), u16(first)};
        }
        syncWorkers();
    }
};

// Turns the counts of the chunks into counts before them. A warp takes a bucket.
SHUNT_INLINE void sumChunks(const Step& step) {
    const Arguments& a = step.a;
    const Manifest manifest = manifestAt(step, step.rank(), 0);
#pragma unroll 1
    for (u32 bucket = warpIndex() * gridDim.x + blockIdx.x; bucket < a.buckets.count;
         bucket += kWorkerWarps * gridDim.x) {
        constexpr u32 kPerLane = 4;
        u32* before = manifest.before(bucket);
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
