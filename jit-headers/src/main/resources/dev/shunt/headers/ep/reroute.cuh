// With masking, this comes before the kernel that reads new ids. It turns the choices that lead to a lost rank to the
// expert's other replicas, or to no route. It is a kernel of its own, so that all blocks of that one see the same
// table. Its launcher is RerouteKernel.java, and PlacementTables.java draws the memory.
#pragma once

#include "ep/rank_mask.cuh"
#include "ep/route.cuh"
#include "ep/step.cuh"

namespace shunt::ep {

struct RerouteArguments {
    CommonArguments common;
    RankMask* mask;
    Route* choices;
    const Route* preferred;
    const u32* firstReplicas;
    const Route* replicas;
    u32* avoided; // by rank, as the choices have it
    u32 experts;
    u32 ways;
};

// The usable replicas take turns.
SHUNT_INLINE Route standIn(const RerouteArguments& a, u32 expert, u32 turn) {
    const u32 first = a.firstReplicas[expert], end = a.firstReplicas[expert + 1];
    u32 usable = 0;
#pragma unroll 1
    for (u32 replica = first; replica < end; ++replica) usable += !a.avoided[a.replicas[replica].rank()];
    u32 skipped = turn % max(usable, 1u);
#pragma unroll 1
    for (u32 replica = first; replica < end; ++replica) {
        if (!a.avoided[a.replicas[replica].rank()] && skipped-- == 0) return a.replicas[replica];
    }
    return {Route::kNone};
}

// One block.
template <u32 kBlockThreads>
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerSm) reroute(const __grid_constant__ RerouteArguments a) {
    awaitEarlierKernels();
    const SignalArguments& lane = a.common.signals;

    // Find the ranks that are masked, or are about to be.
    bool changed = false;
#pragma unroll 1
    for (u32 peer = threadIdx.x; peer < lane.ranks; peer += kBlockThreads) {
        const bool lost = (loadRelaxed(a.mask->stateOf(peer)) != kActive) | a.common.guard.isGone(peer);
        const bool avoids = peer != lane.rank && (lost || lane.absent[peer]);
        changed |= avoids != bool(a.avoided[peer]);
        a.avoided[peer] = avoids;
    }
    if (!__syncthreads_or(changed)) return;

        // Write the choices again.
#pragma unroll 1
    for (u32 index = threadIdx.x; index < a.ways * a.experts; index += kBlockThreads) {
        const Route route = a.preferred[index];
        const bool stands = !route.exists() || !a.avoided[route.rank()];
        a.choices[index] = stands ? route : standIn(a, index % a.experts, lane.rank + index / a.experts);
    }
}

} // namespace shunt::ep
