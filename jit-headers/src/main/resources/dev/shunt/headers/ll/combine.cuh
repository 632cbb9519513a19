// Low-latency combine. Each expert rank either pushes its share of every token to the token's home, or lends its
// output and lets the home compute the same share. Its note says which: the place of the output, or none.
#pragma once

#include "ep/reduce.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
struct Combiner {
    using E = Entry<S>;
    Reduce<S> reduce;
    const u8* lent[kMaxRanks]; // each rank's expert output, or null if its shares are in the inbox

    SHUNT_INLINE void publish(const Step& step) {
        const Arguments& a = step.a;
        const u32 own = step.isSplit() ? a.kept.arrivalCounts[1] : 0;
        const u32 arrivals = own + a.kept.arrivalCounts[0];
        // A failed rank must not write to peers; the barrier makes the block agree on that.
        if (anyWorker(step.failed)) return;
        if (a.note == kNoPlace) {
            pushShares(step, a.maxTokens - own, arrivals);
        } else {
            pushSlots(step, a.maxTokens, arrivals);
        }
    }

    SHUNT_INLINE void gather(const Step& step) {
        const Arguments& a = step.a;

        // Learn where each rank's rows are.
        bool borrows = false;
        bool misaligned = !S::isAligned(a.output);
        const bool ready = step.awaitSources([&](u32 source, u64 place) {
            const u8* rows = nullptr;
            if (source == step.rank()) {
                if (!step.isSplit()) rows = a.input;
            } else if (place != kNoPlace) {
                rows = resolvePlace(a.windowTable, step.ranks(), source, place);
                borrows = true;
            }
            lent[source] = rows;
            misaligned |= !S::isAligned(rows);
        });
        if (!ready) return;

        // Sum this block's part of the rank's tokens.
        const auto span = Span<S>::ofBlock(a.batch);
        for (u32 token = span.first; token < span.end; token += S::kTileRows) {
            if (token != span.first) syncWorkers();
            const auto tile = span.tileAt(token);
            if (E::warpIsIn(tile)) describeTokens(step, tile);
            reduce.run(tile, !anyWorker(misaligned));
        }

        // Give borrowed memory back, and wait for this rank's own.
        const bool lends = a.note != kNoPlace;
        if (anyWorker(borrows || (lends && step.ranks() > 1)) && warpIndex() == 0) {
            a.signals.exchangeDone(a.watch, step.epoch, a.operation, lends);
        }
    }

private:
    static SHUNT_INLINE u8* inboxRow(const Step& step, u32 home, u32 token, u32 share) {
        const Staging& staging = step.a.staging;
        return step.staged(home, staging.rowsOffset + (u64(token) * staging.inboxShares + share) * S::kRowBytes);
    }

    SHUNT_INLINE void pushShares(const Step& step, u32 first, u32 arrivals) {
        const Arguments& a = step.a;
        const auto span = Span<S>::ofBlock(arrivals);
        for (u32 index = span.first; index < span.end; index += S::kTileRows) {
            if (index != span.first) syncWorkers();
            const auto tile = span.tileAt(index);
            if (E::warpIsIn(tile)) {
                const bool present = E::isIn(tile);
                const u32 row = first + index + E::row();
                const Arrival arrival = present ? a.kept.arrivals[row * S::kTopK + E::k()] : Arrival{-1, 0.0f};
                const Home home = present ? a.kept.homes[row] : Home{};
                const u32 counted = E::where(arrival.slot >= 0);
                const Term term = {a.input + i64(arrival.slot) * S::kRowBytes, arrival.weight, E::isLastOf(counted)};
                reduce.describe(present, counted, E::countEarlier(counted), term,
                                inboxRow(step, home.rank, home.token, home.share));
            }
            syncWorkers();
            reduce.run(tile, S::isAligned(a.input));
        }
    }

    // A home that reads this rank's output must be told which rows its tokens became.
    static SHUNT_INLINE void pushSlots(const Step& step, u32 first, u32 arrivals) {
        const Arguments& a = step.a;
        for (u32 i = blockIdx.x * kWorkers + threadIdx.x; i < arrivals * S::kTopK; i += gridDim.x * kWorkers) {
            const int slot = a.kept.arrivals[first * S::kTopK + i].slot;
            const Home home = a.kept.homes[first + i / S::kTopK];
            if (slot >= 0)
                step.staged<int>(home.rank, a.staging.slotsOffset)[home.token * S::kTopK + i % S::kTopK] = slot;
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
        int ownSlot = 0, peerSlot = 0;
        if (present) { // loaded together, before the route says which are needed
            route.word = a.kept.routes[index];
            if constexpr (S::kExpertMajor) weight = a.kept.weights[index];
            ownSlot = a.kept.ownSlots[index];
            peerSlot = step.staged<int>(step.rank(), a.staging.slotsOffset)[index];
        }

        const u8* rows = route.exists() ? lent[route.rank()] : nullptr;
        const u32 counted = E::where(S::kExpertMajor && rows != nullptr ? true : route.leads());
        u32 sameRank, lowerRank;
        E::compare(route.rank(), sameRank, lowerRank);
        Term term = {inboxRow(step, step.rank(), token, route.share()), 1.0f, E::isLastOf(counted & sameRank)};
        if (rows != nullptr) {
            term.row = rows + i64(route.rank() == step.rank() ? ownSlot : peerSlot) * S::kRowBytes;
            term.weight = weight;
        }
        reduce.describe(present, counted, __popc(counted & lowerRank) + E::countEarlier(counted & sameRank), term,
                        a.output + u64(token) * S::kRowBytes);
    }
};

template <typename S>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) combine(const __grid_constant__ Arguments arguments) {
    __shared__ Combiner<S> combiner;
    const Step step(arguments);

    if (isSignaller()) {
        if (step.sends()) step.raiseReady();
        return;
    }
    if (step.sends()) {
        combiner.publish(step);
        handOff();
    }
    if (step.completes()) combiner.gather(step);
}

} // namespace shunt::ll
