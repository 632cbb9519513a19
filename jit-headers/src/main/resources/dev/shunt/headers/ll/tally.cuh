// Puts tokens in the contract's order. There is a bucket for each rank, followed, in the expert-major layout, by one
// for each of its experts. A source numbers its own tokens in every bucket; a receiver adds what the sources before it
// counted, and keeps those sums in place of its own counts.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct Numbering : Tally {
    static SHUNT_INLINE u32 bucketOf(const Step& step, u32 rank) { return rank * step.a.rankBuckets; }

    static SHUNT_INLINE u32 bucketOf(const Step& step, Route route) {
        return bucketOf(step, route.rank()) + 1 + route.localExpert();
    }

    // For whole warps, with neighbouring entries in neighbouring lanes. Atomics on one word take turns, so those that
    // repeat their neighbour's are left out.
    SHUNT_INLINE void markRoute(const Step& step, Route route, u32 token) {
        const u32 visit = route.rank() << 16 | token;
        const bool repeats = __shfl_up_sync(kWholeWarp, visit, 1) == visit && laneIndex() != 0;
        if (route.exists() && !repeats) mark(step.a.buckets, bucketOf(step, route.rank()), token);
        if (S::kExpertMajor && route.exists()) mark(step.a.buckets, bucketOf(step, route), token);
    }

    // Fetches what each source counted for this rank, as soon as it is ready, and calls `accept(source, note)`.
    // Synchronizes, and is false for all on failure.
    template <typename Accept>
    SHUNT_INLINE bool fetchSources(const Step& step, Accept accept) {
        const Arguments& a = step.a;
        return !anyWorker(!Step::holdsForAll(a.buckets.count, [&](u32 bucket) {
            const u32 source = S::kExpertMajor ? __umulhi(bucket, a.rankBucketsInverse) : bucket;
            const u32 column = bucket - source * a.rankBuckets;
            const bool own = source == step.rank();
            if (!own && !step.signals.await(source, kReady)) return false;
            const u32 count = own && !step.isSplit()  ? total(a.buckets, bucket)
                              : step.isAbsent(source) ? 0
                                                      : step.counts(step.listFrom(source))[column];
            u64 note = own ? step.note() : kStaged;
            if (column == 0 && !own && !step.signals.readNote(source, note)) return false;
            if (column == 0) accept(source, note);
            words[bucket] = count;
            return true;
        }));
    }

    // Sums those counts over the sources. Synchronizes.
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
