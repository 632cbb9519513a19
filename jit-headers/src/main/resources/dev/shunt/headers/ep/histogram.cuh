// Numbers a rank's tokens in each of some buckets, a chunk of tokens at a time and with no word between blocks.
// Atomics only set bits, so they never decide an order.
#pragma once

#include "core/block.cuh"

namespace shunt::ep {

constexpr u32 kMaxBuckets = 4608;

struct Buckets {
    u32 count;
    u32 chunkWords;

    SHUNT_INLINE u32 chunkTokens() const { return chunkWords * 32; }
};

// Lives in shared memory.
struct Histogram {
    static constexpr u32 kWords = 2 * kMaxBuckets;

    // As [row][bucket]: first the count before the current chunk, and then the words of that chunk's bitmap.
    alignas(16) u32 words[kWords];

    // Starts the first chunk.
    SHUNT_INLINE void clear(const Buckets& buckets) {
#pragma unroll 1
        for (u32 at = threadIdx.x * 4; at < (1 + buckets.chunkWords) * buckets.count; at += kWorkers * 4) {
            *reinterpret_cast<uint4*>(words + at) = {};
        }
    }

    // Adds the current chunk to the counts, and starts the next.
    SHUNT_INLINE void advance(const Buckets& buckets) {
#pragma unroll 1
        for (u32 bucket = threadIdx.x; bucket < buckets.count; bucket += kWorkers) {
            words[bucket] = total(buckets, bucket);
#pragma unroll 1
            for (u32 row = 1; row <= buckets.chunkWords; ++row) words[row * buckets.count + bucket] = 0;
        }
    }

    // `token` counts from the start of the chunk. Marking twice is harmless, so repeated ids need no care.
    SHUNT_INLINE void mark(const Buckets& buckets, u32 bucket, u32 token) {
        atomicOr(&words[(1 + token / 32) * buckets.count + bucket], 1u << token % 32);
    }

    // For each of some buckets: how many of its tokens come before a token of the chunk.
    template <u32 kCount>
    SHUNT_INLINE void number(const Buckets& buckets, const u32 (&chosen)[kCount], u32 token, u32 (&counts)[kCount]) {
        constexpr int kInFlight = kCount <= 2 ? 4 : 2;
#pragma unroll
        for (u32 j = 0; j < kCount; ++j) counts[j] = words[chosen[j]];
        u32 row = 0;
#pragma unroll 1
        for (int left = token; left > 0; left -= 32 * kInFlight) {
#pragma unroll
            for (int i = 0; i < kInFlight; ++i) {
                const u32 earlier = __funnelshift_lc(~0u, 0, left - 32 * i);
                row += buckets.count;
#pragma unroll
                for (u32 j = 0; j < kCount; ++j)
                    counts[j] += __popc(earlier & (left > 32 * i ? words[row + chosen[j]] : 0));
            }
        }
    }

    SHUNT_INLINE u32 total(const Buckets& buckets, u32 bucket) {
        u32 counts[1];
        number(buckets, {bucket}, buckets.chunkTokens(), counts);
        return counts[0];
    }
};

} // namespace shunt::ep
