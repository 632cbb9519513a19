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
struct Tally {
    static constexpr u32 kWords = 2 * kMaxBuckets;

    // A bitmap of the current chunk for each bucket, as [word][bucket], and at the far end each bucket's count before
    // that chunk.
    u32 words[kWords];

    // Starts a chunk, adding the last one to the counts unless this is the first.
    SHUNT_INLINE void beginChunk(const Buckets& buckets, bool first) {
#pragma unroll 1
        for (u32 bucket = threadIdx.x; bucket < buckets.count; bucket += kWorkers) {
            before(bucket) = first ? 0 : total(buckets, bucket);
#pragma unroll 1
            for (u32 word = 0; word < buckets.chunkWords; ++word) words[word * buckets.count + bucket] = 0;
        }
    }

    // `token` counts from the start of the chunk. Marking twice is harmless, so repeated ids need no care.
    SHUNT_INLINE void mark(const Buckets& buckets, u32 bucket, u32 token) {
        atomicOr(&words[token / 32 * buckets.count + bucket], 1u << token % 32);
    }

    // How many tokens in the bucket come before a token of the chunk.
    SHUNT_INLINE u32 indexIn(const Buckets& buckets, u32 bucket, u32 token) {
        constexpr u32 kInFlight = 4;
        u32 count = before(bucket);
#pragma unroll 1
        for (u32 first = 0; first * 32 < token; first += kInFlight) {
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                const u32 word = first + i;
                const u32 bits = word * 32 < token ? words[word * buckets.count + bucket] : 0;
                count += __popc(__funnelshift_lc(~0u, 0, token - word * 32) & bits);
            }
        }
        return count;
    }

    SHUNT_INLINE u32 total(const Buckets& buckets, u32 bucket) {
        return indexIn(buckets, bucket, buckets.chunkTokens());
    }

protected:
    SHUNT_INLINE u32& before(u32 bucket) {
        return words[kWords - 1 - bucket];
    }
};

} // namespace shunt::ep
