// Low-latency combine. A split call launches it twice, with one phase each. The host half is HostCombine.java.
//
//   expert rank:  header -> push a partial sum of each token -> signal, unless all are marked
//                 header -> signal that its output may be read ............ wait for done, unless it has a workspace
//   source rank:  sum its tokens' terms, in rank order -> signal done, if it read a peer's output
//
// A source that asked for marked partial sums in dispatch gets them from every rank. For the others, each expert rank
// chooses. A source that reads an output computes the same partial sum, so the choice never shows in the result.
#pragma once

#include "ep/compressing_reduce.cuh"
#include "ll/marked_sum.cuh"
#include "ll/mask_barrier.cuh"

namespace shunt::ll {

// For workers, before the step opens: what they will read of the handle's memory if the batches are small.
template <typename S>
SHUNT_INLINE void prefetchKept(const Arguments& a, const Span<S>& tokens) {
    const u32 offset = threadIdx.x * kSectorBytes;
    const u32 arrivals = min(a.frame.signals.ranks * a.maxTokens, 2 * S::kTileRows);
    if (a.frame.signals.ranks > 1 && (a.frame.phases & kSend)) {
        if (offset < arrivals * sizeof(Arrival)) prefetch(a.kept.arrivals + offset / sizeof(Arrival));
        if (offset < arrivals * S::kTopK * sizeof(Output)) prefetch(a.kept.outputs + offset / sizeof(Output));
    }
    const u32 entry = tokens.first * S::kTopK + offset / sizeof(u32);
    if (entry < tokens.end * S::kTopK) {
        prefetch(a.kept.routes + entry);
        prefetch(a.kept.slots + entry);
        if constexpr (S::kExpertMajor) prefetch(a.kept.weights + entry);
    }
}

template <typename S>
struct Combiner {
    using E = Entry<S>;

    struct Shared {
        ReduceFor<S> reduce;
        BlockUnion ofTile;
    };

    const Step<S>& step;
    const Summary& summary;
    Shared& shared;

    // The host cannot know what a graph has dispatched. False for the whole grid if it was another batch.
    SHUNT_INLINE bool checkBatch() const {
        const bool same = uniform(summary.batch) == step.a.batch;
        if (!same && blockIdx.x == 0 && threadIdx.x == 0)
            step.fail(kOtherBatch, step.rank(), step.a.batch, summary.batch);
        return same;
    }

    // For the signalling warp.
    SHUNT_INLINE void signalPartialSums() const {
        const bool awaited = (summary.traits & Summary::kAnySignalled) || (step.isSplit() && !wantsMarked());
        if (!step.isAlone()) step.sendHeaders({step.a.mode.bits | (summary.traits & Mode::kWantsMarked)});
        if (awaited && step.is(Mode::kZeroCopy)) step.signalInput();
        step.signals.advanceEpoch();
        awaitHandOff<kRows>();
        if (!(awaited || S::kMasks) || step.is(Mode::kZeroCopy)) return;
        step.signalRows([&](u32 peer) {
            step.put(peer, step.a.network.rowsOffset, u64(step.a.kept.sourceCounts[peer]) * S::kWireBytes);
        });
    }

    // For the signalling warp, while the workers sum: holds the kernel open until every peer is in this operation, and
    // has stopped reading this rank's output.
    SHUNT_INLINE void meetPeers() const {
        bool sound = true, readsOutputs = false;
        step.signals.forEachPeer([&](u32 peer) {
            Header header = step.peekHeader(peer);
            sound = sound && step.awaitHeader(peer, header);
            readsOutputs |= step.says(header.mode(), Mode::kZeroCopy) && !wantsMarked();
        });
        awaitHandOff<kDone>();
        if (step.is(Mode::kWorkspace) || !__all_sync(kWholeWarp, sound)) return;
        if (__any_sync(kWholeWarp, readsOutputs)) step.signalDone();
        if (blockIdx.x != 0 || !step.is(Mode::kZeroCopy)) return;
        step.signals.forEachPeer([&](u32 peer) {
            const bool anyMarked = S::kMarks && (summary.traits & Summary::kAnyMarked);
            if (!anyMarked || !step.peekHeader(peer).mode().has(Mode::kWantsMarked)) step.signals.await(peer, kDone);
        });
    }

    // The rank's own tokens need no partial sum on the wire, unless the call is split.
    SHUNT_INLINE void sendPartialSums() const {
        const bool pushes = !step.is(Mode::kZeroCopy) || (S::kMarks && (summary.traits & Summary::kAnyMarked));
        const u32 skipped = step.isSplit() ? 0 : summary.ownArrivals;
        const u32 arrivals = uniform(pushes || S::kExpertMajor ? summary.arrivals - skipped : 0);
        if (arrivals == 0) return;
        const auto span = Span<S>::ofBlock(arrivals);
#pragma unroll 1
        for (u32 row = span.first; row < span.end; row += S::kTileRows) {
            const auto tile = span.tileAt(row);
            if (E::warpIsIn(tile)) describePartialSum(tile, skipped + row + E::row());
            if (!uniform(pushes)) continue;
            syncWorkers();
            shared.reduce.run(Rows::kShares, tile, S::isAligned(step.a.cargo.input));
            syncWorkers();
        }
    }

    // `span` is this block's part of the batch.
    SHUNT_INLINE void sumTokens(const Span<S>& span) const {
        const Arguments& a = step.a;
#pragma unroll 1
        for (u32 token = span.first; token < span.end; token += S::kTileRows) {
            if (token != span.first) syncWorkers();
            const auto tile = span.tileAt(token);
            const u32 found = shared.ofTile.of(E::warpIsIn(tile) ? describeToken(tile) : 0);
            if (found & kFailed) return;
            const bool aligned = !(found & kMisaligned) && S::isAligned(a.cargo.output);
            if constexpr (S::kMarks) {
                if (wantsMarked()) {
                    MarkedSum<S>{step, shared.reduce}.run(tile, aligned);
                    __syncwarp();
                    continue;
                }
            }
            shared.reduce.run(Rows::kTokens, tile, aligned, hasFewTerms());
        }
    }

private:
    enum : u32 { kFailed = 1, kMisaligned = 2 };

    SHUNT_INLINE bool wantsMarked() const {
        return step.says({summary.traits}, Mode::kWantsMarked);
    }

    // Whether the terms of a GPU full of such blocks fit in L2 together.
    SHUNT_INLINE bool hasFewTerms() const {
        constexpr u64 kRoomPerBlock = 160 << 10;
        return u64(step.a.batch) * S::kTopK * S::kRowBytes <= gridDim.x * kRoomPerBlock;
    }

    // In the expert-major layout, a source that reads this rank's output is told which rows its tokens became.
    SHUNT_INLINE u64* slotWord(u8* routing, u32 token) const {
        return &step.recordIn(routing, token)[1 + E::k()].first;
    }

    SHUNT_INLINE void describePartialSum(const Span<S>& tile, u32 number) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const Output output = present ? a.kept.outputs[number * S::kTopK + E::k()] : Output{-1, 0.0f};
        const Arrival arrival = present ? a.kept.arrivals[number] : Arrival{};
        const bool marked = S::kMarks && (arrival.partial & Arrival::kWantsMarked);
        const bool pushed = marked || !step.is(Mode::kZeroCopy);
        if (S::kExpertMajor && !pushed && output.slot >= 0 && E::row() >= tile.firstOwnedIndex()) {
            storeRelaxed(slotWord(step.routingFor(arrival.source), arrival.token), step.tagged(output.slot));
        }
        const u32 counted = E::where(pushed && output.slot >= 0);
        const Term term = {a.cargo.input + i64(output.slot) * S::kRowBytes, output.weight, 0};
        shared.reduce.describe(present, counted, E::countEarlier(counted), term,
                               pushed ? destinationOf(arrival, marked) : nullptr);
    }

    // What a masked rank would get goes to its part of this rank's staging, which nothing reads.
    SHUNT_INLINE u8* destinationOf(const Arrival& arrival, bool marked) const {
        const u32 source = arrival.source;
        if (step.isAbsent(source)) return step.stagedRow(step.rank(), source, arrival.token);
        if (step.isFar(source)) return step.networkRow(step.routingFor(source), arrival.token);
        return step.partialSum(source, step.rank(), arrival.token, arrival.partial % Arrival::kWantsMarked, marked);
    }

    // A token's terms go in rank order, and within a rank in top-k order. Returns what this worker has found out.
    SHUNT_INLINE u32 describeToken(const Span<S>& tile) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 token = tile.first + E::row();
        const u32 index = token * S::kTopK + E::k();
        Route route = {Route::kNone};
        Term term = {nullptr, 1.0f, 0};
        u32 slot = 0;
        if (present) { // loaded together, before the route says which are needed
            route = step.unlessAbsent({a.kept.routes[index]});
            if constexpr (S::kExpertMajor) term.weight = a.kept.weights[index];
            slot = a.kept.slots[index];
        }

        // Find the output that the entry is a row of, or else the partial sum that it is part of.
        const u32 peer = route.rank();
        const bool own = peer == step.rank() && !step.isSplit();
        const bool signalled = route.exists() && !own && !wantsMarked();
        const u8* output = own ? a.cargo.input : nullptr;
        bool sound = !signalled || findOutput(peer, token, output, slot);
        if (output != nullptr) {
            term.row = output + u64(slot) * S::kRowBytes;
        } else if (route.exists()) {
            term.row = step.isFar(peer) ? step.networkRow(step.routingFrom(peer), slot)
                                        : step.partialSum(step.rank(), peer, token, route.share(), wantsMarked());
            term.flags = wantsMarked() ? Term::kMarked | peer << Term::kRankShift : 0;
        }
        __syncwarp();
        shared.reduce.describeSum(present, route.exists() ? peer : Route::kNone, output == nullptr, term,
                                  a.cargo.output + u64(token) * S::kRowBytes);

        // The signal is the last thing to come.
        if (signalled && route.leads()) sound = sound && step.signals.await(peer, kRows);
        return (sound ? 0 : kFailed) | (S::isAligned(output) ? 0 : kMisaligned);
    }

    // Leaves `output` null if the peer pushes.
    SHUNT_INLINE bool findOutput(u32 peer, u32 token, const u8*& output, u32& slot) const {
        if constexpr (S::kAnyFar || S::kMasks) return true;
        Header header = step.peekHeader(peer);
        if (!step.awaitHeader(peer, header)) return false;
        if (!header.mode().has(Mode::kZeroCopy)) return true;
        output = step.resolve(peer, header.windowOffset());
        if constexpr (!S::kExpertMajor) return true;
        const u64* address = slotWord(step.routingFrom(peer), token);
        u64 word = loadRelaxed(address);
        const bool arrived = step.awaitWords(peer, address, word);
        slot = word;
        return arrived;
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) combine(const __grid_constant__ Arguments a) {
    __shared__ typename Combiner<S>::Shared memory;
    auto& shared = withAddressKept(memory);
    const auto tokens = Span<S>::ofBlock(a.batch);

    // Start every first read at once.
    awaitEarlierKernels();
    if (warpIndex() == kWorkerWarps - 1) Step<S>::prefetchTables(a);
    if (threadIdx.x < kWorkers) prefetchKept(a, tokens);
    const Step<S> step(a);
    const Combiner<S> combiner = {step, *a.kept.summary, shared};
    if (step.failed || !step.takeTurn(false) || !combiner.checkBatch()) return;
    if (step.isAlone() || !step.completes()) admitLaterKernels();

    if (isSignaller()) {
        if (step.sends()) combiner.signalPartialSums();
        if (step.completes() && !S::kMasks) combiner.meetPeers();
        return;
    }
    if (step.sends()) {
        combiner.sendPartialSums();
        handOff<kRows>();
    }
    if (!step.completes()) return;
    if (passMaskBarrier(step)) combiner.sumTokens(tokens);
    if constexpr (!S::kMasks) handOff<kDone>();
}

} // namespace shunt::ll
