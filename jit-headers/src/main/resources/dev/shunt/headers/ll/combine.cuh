// Low-latency combine. Each expert rank either pushes its share of every token to the token's home, or lends its
// output and lets the home compute the same share. Its note says which: the place of the output, or none.
// With far peers, all push.
#pragma once

#include "ep/compressing_reduce.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct Combiner {
    using E = Entry<S>;
    ReduceFor<S> reduce;
    const u8* lent[kMaxRanks]; // each rank's expert output, or null if its shares are in the inbox

    Span<S> tokens;
    Arrivals arrivals;

    // For workers, before the block's first barrier. It starts the reads that would otherwise follow one another.
    SHUNT_INLINE void prepare(const Arguments& a) {
        if (threadIdx.x == kWorkers - 1) {
            arrivals = *a.kept.arrivals;
            lent[a.frame.signals.rank] = a.frame.phases == (kSend | kComplete) ? a.cargo.input : nullptr;
        }
        if (threadIdx.x >= kWarpSize) return;
        const auto span = Span<S>::ofBlock(a.batch);
        const u32 index = span.first * S::kTopK + threadIdx.x * (kSectorBytes / sizeof(u32));
        if (index < span.end * S::kTopK) {
            prefetch(a.kept.routes + index);
            prefetch(a.kept.weights + index);
            prefetch(a.kept.ownSlots + index);
        }
        if (threadIdx.x == 0) tokens = span;
    }

    SHUNT_INLINE void publish(const Step& step) {
        if (uniform(arrivals.staged(step.isSplit())) == 0) return;
        if (step.lends()) {
            pushSlots(step, arrivals);
        } else {
            pushShares(step, arrivals);
        }
    }

    SHUNT_INLINE void gather(const Step& step) {
        const Arguments& a = step.a;

        // Learn where each rank's rows are.
        bool borrows = false;
        bool misaligned = !S::isAligned(a.cargo.output) || !S::isAligned(lent[step.rank()]);
        const bool ready = step.meetPeers([&](u32 peer, u64 place) {
            const bool lends = !S::kAnyFar && isLent(place);
            lent[peer] = lends ? step.resolve(peer, place) : nullptr;
            borrows |= lends;
            misaligned |= !S::isAligned(lent[peer]);
        });
        if (!ready) return;

        // Sum this block's part of the rank's tokens. Compression has no registers to keep it in.
        const auto span = S::kCompresses ? Span<S>::ofBlock(a.batch) : tokens.uniformCopy();
        for (u32 token = span.first; token < span.end; token += S::kTileRows) {
            if (token != span.first) syncWorkers();
            const auto tile = span.tileAt(token);
            if (E::warpIsIn(tile)) describeTokens(step, tile);
            reduce.run(Rows::kTokens, tile, !anyWorker(misaligned), hasFewTerms(a));
        }

        step.settle(borrows);
    }

private:
    // Whether the terms of a GPU full of such blocks fit in L2 together.
    static SHUNT_INLINE bool hasFewTerms(const Arguments& a) {
        constexpr u64 kRoomPerBlock = 160 << 10;
        return u64(a.batch) * S::kTopK * S::kRowBytes <= gridDim.x * kRoomPerBlock;
    }

    // With masking a rank writes only its own part of a peer's staging, since it may wake and write at any time.
    static SHUNT_INLINE u8* inboxRow(const Step& step, u32 home, u32 token, u32 writer, u32 share) {
        if constexpr (S::kMasks) return step.stagedRows(home, writer) + u64(token) * S::kWireBytes;
        const Staging& staging = step.a.staging;
        return step.staged(home, staging.rowsOffset + (u64(token) * staging.inboxShares + share) * S::kWireBytes);
    }

    // A masked home's share goes to that rank's part of this one's staging, which nothing reads.
    static SHUNT_INLINE u8* destinationOf(const Step& step, const Home& home) {
        if (step.isAbsent(home.rank)) return inboxRow(step, step.rank(), home.token, home.rank, 0);
        return step.isFar(home.rank) ? step.farRows(step.listFor(home.rank)) + u64(home.token) * S::kWireBytes
                                     : inboxRow(step, home.rank, home.token, step.rank(), home.share);
    }

    SHUNT_INLINE void pushShares(const Step& step, const Arrivals& arrivals) {
        const Arguments& a = step.a;
        const auto span = Span<S>::ofBlock(uniform(arrivals.staged(step.isSplit())));
        for (u32 index = span.first; index < span.end; index += S::kTileRows) {
            if (index != span.first) syncWorkers();
            const auto tile = span.tileAt(index);
            if (E::warpIsIn(tile)) {
                const bool present = E::isIn(tile);
                const u32 row = arrivals.ofStaged(step.isSplit(), index + E::row());
                const Output output = present ? a.kept.outputs[row * S::kTopK + E::k()] : Output{-1, 0.0f};
                const Home home = present ? a.kept.homes[row] : Home{};
                const u32 counted = E::where(output.slot >= 0);
                const Term term = {a.cargo.input + i64(output.slot) * S::kRowBytes, output.weight, 0};
                reduce.describe(present, counted, E::countEarlier(counted), term, destinationOf(step, home));
            }
            syncWorkers();
            reduce.run(Rows::kShares, tile, S::isAligned(a.cargo.input));
        }
    }

    // A home that reads this rank's output must be told which rows its tokens became.
    static SHUNT_INLINE void pushSlots(const Step& step, const Arrivals& arrivals) {
        const Arguments& a = step.a;
        const u32 entries = arrivals.staged(false) * S::kTopK;
#pragma unroll 1
        for (u32 entry = blockIdx.x * kWorkers + threadIdx.x; entry < entries; entry += gridDim.x * kWorkers) {
            const u32 arrival = arrivals.ofStaged(false, entry / S::kTopK);
            const u32 k = entry % S::kTopK;
            const int slot = a.kept.outputs[arrival * S::kTopK + k].slot;
            const Home home = a.kept.homes[arrival];
            if (slot >= 0) step.staged<int>(home.rank, a.staging.slotsOffset)[home.token * S::kTopK + k] = slot;
        }
    }

    // A token's terms go in rank order, and within a rank in top-k order.
    SHUNT_INLINE void describeTokens(const Step& step, const Span<S>& tile) {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 token = tile.first + E::row();
        const u32 index = token * S::kTopK + E::k();
        Route route = {Route::kNone};
        float weight = 1.0f;
        int slot = 0;
        if (present) { // loaded together, before the route says which are needed
            route = step.unlessAbsent({a.kept.routes[index]});
            if constexpr (S::kExpertMajor) weight = a.kept.weights[index];
            slot = a.kept.ownSlots[index];
        }

        const u8* rows = route.exists() ? lent[route.rank()] : nullptr;
        Term term = {nullptr, weight};
        if (rows != nullptr) {
            if (route.rank() != step.rank()) slot = step.staged<int>(step.rank(), a.staging.slotsOffset)[index];
            term.row = rows + i64(slot) * S::kRowBytes;
        } else if (route.exists()) {
            term.row = step.isFar(route.rank()) ? step.farRows(step.listFrom(route.rank())) + i64(slot) * S::kWireBytes
                                                : inboxRow(step, step.rank(), token, route.rank(), route.share());
        }
        reduce.describeSum(present, route.exists() ? route.rank() : Route::kNone, rows == nullptr, term,
                           a.cargo.output + u64(token) * S::kRowBytes);
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) combine(const __grid_constant__ Arguments arguments) {
    __shared__ Combiner<S> shared;
    Combiner<S>& combiner = withAddressKept(shared);
    awaitEarlierKernels();
    if (threadIdx.x < kWorkers) combiner.prepare(arguments);
    const Step step(arguments, S::kAnyFar, S::kMasks);

    if (step.failed) return;
    if (isSignaller()) {
        if (!step.sends()) return;
        step.sendNotes();
        awaitHandOff<kReady>();
        step.signals.finishSending(kReady, [&](u32 peer) {
            step.put(peer, arguments.staging.listBytes, u64(arguments.kept.sourceCounts[peer]) * S::kWireBytes);
        });
        return;
    }
    if (step.sends()) {
        combiner.publish(step);
        handOff<kReady>();
    }
    if (step.completes()) combiner.gather(step);
}

} // namespace shunt::ll
