// Takes the weights that are given to combine to the ranks that apply them. It runs before that combine, which then
// reads `GivenWeights` in place of the kept ones. A split call launches it twice. The host half is HostWeights.java.
//
//   source:       header -> a tagged word for each top-k entry -> signal, for an internode peer or with masking
//   expert rank:  headers -> the word of each entry that became a row
#pragma once

#include "ll/mask_barrier.cuh"

namespace shunt::ll {

template <typename S>
struct WeightExchange {
    const Step<S>& step;

    // For workers, as is `receive`.
    SHUNT_INLINE void send() const {
        const Arguments& a = step.a;
        forEachEntry(a.batch, [&](u32 entry) {
            const u32 k = entry % S::kTopK;
            const Route route = step.unlessAbsent({a.kept.routes[entry]});
            const float weight = mergedWeight<S::kTopK>(a.topK.weights + entry - k, k,
                                                        [&](u32 other) { return a.kept.firsts[entry - k + other]; });
            a.given.weights[entry] = weight;
            if (!route.exists()) return true;
            const u32 token = step.isInternode(route.rank()) ? a.kept.slots[entry] : entry / S::kTopK;
            storeRelaxed(wordIn(step.routingFor(route.rank()), token, k), step.tagged(__float_as_uint(weight)));
            return true;
        });
    }

    // For the signalling warp.
    SHUNT_INLINE void signal() const {
        step.sendHeaders({});
        step.signals.advanceEpoch();
        awaitHandOff<kRows>();
        if (!S::kMultiNode && !S::kMasks) return;
        step.signalRows([&](u32) { return ByteRange{0, step.a.batch * S::kTopK * sizeof(u64)}; });
    }

    SHUNT_INLINE void receive() const {
        const Arguments& a = step.a;
        const bool inStep = step.holdsForAll(step.ranks(), [&](u32 peer) {
            Header header = step.peekHeader(peer);
            return step.awaitHeader(peer, header);
        });
        if (anyWorker(!inStep)) return;
        forEachEntry(a.kept.summary->arrivals, [&](u32 entry) {
            const int slot = a.kept.outputs[entry].slot;
            const Arrival arrival = a.kept.arrivals[entry / S::kTopK];
            u64 word = 0;
            if (slot >= 0 && !step.isAbsent(arrival.source)) {
                const u64* address = wordIn(step.routingFrom(arrival.source), arrival.token, entry % S::kTopK);
                word = loadRelaxed(address);
                if (!step.awaitWords(arrival.source, address, word)) return false;
            }
            a.given.outputs[entry] = {slot, __uint_as_float(word)};
            return true;
        });
    }

private:
    // A token is numbered as its `Arrival` has it.
    SHUNT_INLINE u64* wordIn(u8* routing, u32 token, u32 k) const {
        return reinterpret_cast<u64*>(routing) + token * S::kTopK + k;
    }

    // Until `action` returns false.
    template <typename Action>
    static SHUNT_INLINE void forEachEntry(u32 tokens, Action action) {
#pragma unroll 1
        for (u32 entry = warpFromFirst() * kWarpSize + laneIndex(); entry < tokens * S::kTopK && action(entry);)
            entry += gridWarps() * kWarpSize;
        __syncwarp();
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) weights(const __grid_constant__ Arguments a) {
    awaitEarlierKernels();
    if (isSignaller()) Step<S>::prefetchTables(a);
    const Step<S> step(a, [&](u64 epoch) { return Step<S>::follows(a, *a.kept.summary, epoch, false); });
    const WeightExchange<S> exchange = {step};
    if (step.failed) return;
    if (isSignaller()) {
        if (step.sends()) exchange.signal();
        return relayInternode(step, 0);
    }

    // Send each entry's weight to its rank.
    if (step.sends()) {
        exchange.send();
        handOff<kRows>();
    }

    // Give each received row its weight.
    if (step.completes() && passMaskBarrier(step)) exchange.receive();
}

} // namespace shunt::ll
