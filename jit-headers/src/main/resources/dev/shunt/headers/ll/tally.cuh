// Puts tokens in the contract's order with no word between blocks. Atomics only set bits, so they never decide one.
//
// There is a bucket for each rank, followed, in the expert-major layout, by one for each of its experts. A source
// numbers its own tokens in every bucket; a receiver adds what the sources before it counted.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct Tally {
    static constexpr u32 kWords = 2 * kMaxBuckets;

    // A bitmap of the current chunk for each bucket, and at the far end each bucket's count before that chunk. Once
    // the rank has published, the bitmaps make way for the counts of all sources.
    u32 words[kWords];

    static SHUNT_INLINE u32 bucketOf(const Step& step, u32 rank) { return rank * step.a.rankBuckets; }

    static SHUNT_INLINE u32 bucketOf(const Step& step, Route route) {
        return bucketOf(step, route.rank()) + 1 + route.localExpert();
    }

    static SHUNT_INLINE u32 chunkTokens(const Step& step) { return step.a.chunkWords * 32; }

    // Starts a chunk, adding the last one to the counts unless this is the first.
    SHUNT_INLINE void beginChunk(const Step& step, bool first) {
#pragma unroll 1
        for (u32 bucket = threadIdx.x; bucket < step.ranks() * step.a.rankBuckets; bucket += kWorkers) {
            before(bucket) = first ? 0 : total(step, bucket);
#pragma unroll 1
            for (u32 word = 0; word < step.a.chunkWords; ++word) words[bucket * step.a.chunkWords + word] = 0;
        }
    }

    // `token` counts from the start of the chunk. Marking twice is harmless, so repeated ids need no care.
    SHUNT_INLINE void mark(const Step& step, Route route, u32 token) {
        if (!route.exists()) return;
        atomicOr(&words[bucketOf(step, route.rank()) * step.a.chunkWords + token / 32], 1u << token % 32);
        if constexpr (S::kExpertMajor) {
            atomicOr(&words[bucketOf(step, route) * step.a.chunkWords + token / 32], 1u << token % 32);
        }
    }

    // How many of this rank's tokens in the bucket come before a token of the chunk.
    SHUNT_INLINE u32 indexIn(const Step& step, u32 bucket, u32 token) {
        const u32* bitmap = words + bucket * step.a.chunkWords;
        u32 count = before(bucket);
#pragma unroll 1
        for (u32 word = 0; word * 32 < token; ++word) {
            count += __popc(__funnelshift_lc(~0u, 0, token - word * 32) & bitmap[word]);
        }
        return count;
    }

    SHUNT_INLINE u32 total(const Step& step, u32 bucket) {
        return indexIn(step, bucket, chunkTokens(step));
    }

    // Keeps the totals of the rank's own buckets where `fetchSources` will look. Follows the last chunk.
    SHUNT_INLINE void keepOwnTotals(const Step& step) {
#pragma unroll 1
        for (u32 column = threadIdx.x; column < step.a.rankBuckets; column += kWorkers) {
            const u32 bucket = bucketOf(step, step.rank()) + column;
            before(bucket) = total(step, bucket);
        }
    }

    // Fetches what each source counted for this rank.
    SHUNT_INLINE void fetchSources(const Step& step) {
        const u32 columns = step.a.rankBuckets;
#pragma unroll 1
        for (u32 bucket = threadIdx.x; bucket < step.ranks() * columns; bucket += kWorkers) {
            const u32 source = bucket / columns;
            const bool own = source == step.rank() && !step.isSplit();
            words[bucket] = own ? before(bucket) : step.counts(step.listFrom(source))[bucket - source * columns];
        }
    }

    // Sums those counts over the sources, once all workers have fetched theirs. Synchronizes.
    SHUNT_INLINE void sumSources(const Step& step) {
        const u32 columns = step.a.rankBuckets;
#pragma unroll 1
        for (u32 column = threadIdx.x; column < columns; column += kWorkers) {
            u32 sum = words[column];
#pragma unroll 4
            for (u32 source = 1; source < step.ranks(); ++source) {
                sum = words[source * columns + column] += sum;
            }
        }
        syncWorkers();
    }

    // After `sumSources`: what the sources below `source` sent, in all (column 0) or to a local expert.
    SHUNT_INLINE u32 sentBefore(const Step& step, u32 source, u32 column = 0) const {
        return source == 0 ? 0 : words[(source - 1) * step.a.rankBuckets + column];
    }

    SHUNT_INLINE u32 sentBy(const Step& step, u32 source) const {
        return sentBefore(step, source + 1) - sentBefore(step, source);
    }

    SHUNT_INLINE u32 sourceOf(const Step& step, u32 arrival) const {
        u32 low = 0;
#pragma unroll 1
        for (u32 high = step.ranks(); high - low > 1;) {
            const u32 middle = (low + high) / 2;
            (sentBefore(step, middle) <= arrival ? low : high) = middle;
        }
        return low;
    }

private:
    SHUNT_INLINE u32& before(u32 bucket) {
        return words[kWords - 1 - bucket];
    }
};

} // namespace shunt::ll
