// Puts tokens in the contract's order. There is a bucket for each rank, followed, in the expert-major layout, by one
// for each of its experts. A source numbers its own tokens in every bucket; a receiver adds what the sources before it
// counted, and keeps those sums where the bitmaps were.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct Numbering : Tally {
    static SHUNT_INLINE u32 bucketOf(const Step& step, u32 rank) { return rank * step.a.rankBuckets; }

    static SHUNT_INLINE u32 bucketOf(const Step& step, Route route) {
        return bucketOf(step, route.rank()) + 1 + route.localExpert();
    }

    SHUNT_INLINE void markRoute(const Step& step, Route route, u32 token) {
        if (!route.exists()) return;
        mark(step.a.buckets, bucketOf(step, route.rank()), token);
        if constexpr (S::kExpertMajor) mark(step.a.buckets, bucketOf(step, route), token);
    }

    // Keeps the totals of the rank's own buckets where `fetchSources` will look. Follows the last chunk.
    SHUNT_INLINE void keepOwnTotals(const Step& step) {
#pragma unroll 1
        for (u32 column = threadIdx.x; column < step.a.rankBuckets; column += kWorkers) {
            const u32 bucket = bucketOf(step, step.rank()) + column;
            before(bucket) = total(step.a.buckets, bucket);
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
            if (step.isAbsent(source)) words[bucket] = 0;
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
};

} // namespace shunt::ll
