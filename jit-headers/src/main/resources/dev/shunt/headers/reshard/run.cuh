// Runs some steps of a rank's reshard program. The host half is HostRun.java.
//
//   each step:  wait for signals -> move its tiles -> post signals and puts
//
// A step's posts follow all its tiles, and are made by the last block to finish. Blocks wait for one another's posts,
// so only those that are resident together take part.
#pragma once

#include "reshard/cells.cuh"
#include "reshard/changes.cuh"

namespace shunt::reshard {

struct Runner {
    const Arguments& a;
    const volatile ResidentBlocks& resident; // in shared memory, and read each time, since no register is free

    // False for a thread whose wait failed.
    SHUNT_INLINE bool await(u32 first, u32 end) const {
#pragma unroll 1
        for (u32 index = first + threadIdx.x; index < end; index += blockDim.x) {
            Wait& wait = a.waits[index];
            const u64 wanted = valueFor(wait.peer, wait.count);
            const u64* word = wait.isInternode && resident.index != 0 ? &wait.relayed : wait.word;
            if (!a.guard.await(word, wanted, a.tag, wait.peer)) return false;
            // A peer that is in a later run has finished this one.
            const u64 seen = loadRelaxed(word);
            const u32 theirs = seen & ((1u << kTagBits) - 1);
            if (seen >> 32 == wanted >> 32 && theirs != a.tag) {
                a.guard.fail({kOutOfStep, a.tag, wait.peer, theirs, a.tag});
                return false;
            }
            if (wait.isInternode && resident.index == 0) storeRelease(&wait.relayed, wanted | a.tag);
        }
        return true;
    }

    // Neighbouring tiles go to different blocks, so that a small step still uses every SM. Those after a warp group's
    // first go to whichever is free, since some SMs get a third more of the memory's bandwidth than others.
    template <u32 kCellTypes, bool kTracks>
    SHUNT_INLINE void move(u32 step) const {
        __shared__ u32 nextTiles[kWarpGroups];
        const u32 tiles = uniform(a.steps[step].tiles);
        const u32 warpGroup = warpGroupIndex();
        u32 taken = warpGroup * resident.count + resident.index;
#pragma unroll 1
        while (taken < tiles) {
            // One ticket is drawn for each tile, so the counter ends the step at zero again.
            const u32 ticket = indexInWarpGroup() == 0 ? atomicInc(&a.steps[step].tickets, tiles - 1) : 0;
            const u32 tile = spread(taken, tiles);
            const Segment& segment = a.segments[segmentOf(step, tile)];
            const u32 first = (tile - segment.firstTile) * segment.tileUnits;
            const Tile work = {a, a.moves[segment.move], segment, first, min(segment.count, first + segment.tileUnits)};
            if (indexInWarpGroup() == 0) nextTiles[warpGroup] = kWarpGroups * resident.count + ticket;
            if (work.move.kind < kAmax) {
                moveRuns(work);
            } else if (kTracks && work.move.kind >= kUpdate) {
                if constexpr (kTracks) moveChanges(work);
            } else if constexpr (kCellTypes != 0) {
                moveCells<kCellTypes>(work);
            }
            syncWarpGroup();
            taken = nextTiles[warpGroup];
            syncWarpGroup();
        }
    }

    // For one warp of every block, once the block has finished the step.
    template <bool kTracks>
    SHUNT_INLINE void post(u32 step) const {
        const bool last = laneIndex() == 0 && arriveLast(&a.steps[step].arrivals, resident.count);
        __syncwarp(); // passes what lane 0 acquired on to the other lanes
        if (!__any_sync(kWholeWarp, last)) return;
#pragma unroll 1
        for (u32 index = a.steps[step].firstPost + laneIndex(); index < a.steps[step + 1].firstPost;
             index += kWarpSize) {
            const Post& post = a.posts[index];
            const u64 value = valueFor(post.peer, post.count) | a.tag;
            if (post.count == 0) {
                ++a.epochs[post.peer];
            } else if (post.word != nullptr) {
                storeRelease(post.word, value);
            } else {
                const u64 bytes = post.putBytes + (kTracks ? loadRelaxed(&a.counters[post.counter]) : 0);
                a.gin.send(a.guard, a.tag, post.peer, {a.bucketRegion, post.putOffset, post.putSource, bytes},
                           {a.signalRegion, post.internodeWord, value});
            }
        }
        __syncwarp();
    }

private:
    // A step advances on several fronts, so that it keeps several peers' links busy at once.
    static SHUNT_INLINE u32 spread(u32 taken, u32 tiles) {
        constexpr u32 kFronts = 8;
        const u32 each = tiles / kFronts;
        return taken < each * kFronts ? taken % kFronts * each + taken / kFronts : taken;
    }

    SHUNT_INLINE u64 valueFor(u32 peer, u32 count) const {
        return (a.epochs[peer] + 1) << 32 | count << kTagBits;
    }

    SHUNT_INLINE u32 segmentOf(u32 step, u32 tile) const {
        u32 low = a.steps[step].firstSegment;
        u32 high = a.steps[step + 1].firstSegment;
        while (high - low > 1) {
            const u32 middle = (low + high) / 2;
            (a.segments[middle].firstTile <= tile ? low : high) = middle;
        }
        return low;
    }
};

template <u32 kCellTypes, bool kTracks>
__global__ void __launch_bounds__(kWarpGroups* kWarpGroupThreads, 1) run(const __grid_constant__ Arguments a) {
    __shared__ ResidentBlocks resident;
    const Runner runner = {a, resident};

    // Find the resident blocks, unless an earlier run has failed.
    const bool lost = threadIdx.x == 0 && (a.guard.hasFailed() || !a.guard.checkExchanged(a.tag, 0));
    const bool late = threadIdx.x == kWarpSize && !resident.join(*a.roster);
    if (__syncthreads_or(lost || late)) return;
#pragma unroll 1
    for (u32 step = a.firstStep; step < a.endStep; ++step) {
        // Wait until its inputs have come and its buckets are free.
        if (!__syncthreads_and(runner.await(a.steps[step].firstWait, a.steps[step + 1].firstWait))) return;

        // Move its tiles.
        runner.move<kCellTypes, kTracks>(step);

        // Tell the peers.
        if (a.steps[step].firstPost == a.steps[step + 1].firstPost) continue;
        __syncthreads();
        if (warpIndex() == 0) runner.post<kTracks>(step);
    }
}

} // namespace shunt::reshard
