// The sending half of low-latency dispatch: routes to every peer, rows to the outbox or to peers' mirrors.
#pragma once

#include "ep/scatter.cuh"
#include "ll/step.cuh"

namespace shunt::ll {

template <typename S>
SHUNT_INLINE i64 loadId(const Arguments& a, bool present, u32 token) {
    if (!present) return -1;
    const u32 index = token * S::kTopK + Entry<S>::k();
    return a.idBytes == 8 ? static_cast<const i64*>(a.ids)[index] : static_cast<const int*>(a.ids)[index];
}

// Where `source`'s rows are in the staging of `owner`: its outbox if they are the same rank, else a mirror of it.
SHUNT_INLINE u8* stagedRows(const Step& step, u32 owner, u32 source) {
    return step.staged(owner, step.a.staging.rowsOffset + source * step.a.staging.mirrorBytes);
}

template <typename S>
struct Publisher {
    using E = Entry<S>;
    u32 routes[S::kTileRows * S::kTopK];

    SHUNT_INLINE void run(const Step& step, Scatter<S>& scatter) {
        const auto span = Span<S>::ofBlock(step.a.batch);
        for (u32 token = span.first; token < span.end; token += S::kTileRows) {
            if (token != span.first) syncWorkers();
            const auto tile = span.tileAt(token);
            const bool anyLeaves = anyWorker(E::warpIsIn(tile) && describe(step, tile, scatter));
            broadcastRoutes(step, tile);
            if (anyLeaves) {
                scatter.run(tile.headBytes, tile.rows() * S::kRowBytes - tile.tailBytes, S::isAligned(step.a.input));
            }
        }
    }

private:
    // Returns whether this worker's entry needs its row staged.
    SHUNT_INLINE bool describe(const Step& step, const Span<S>& tile, Scatter<S>& scatter) {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const bool owned = present && E::row() >= tile.firstOwnedIndex();
        const u32 token = tile.first + E::row();
        const u32 index = token * S::kTopK + E::k();

        // Find the route, and keep it for combine and for dispatching again.
        Route route = {Route::kNone};
        float weight = present ? (a.ids != nullptr ? a.weights : a.kept.weights)[index] : 0.0f;
        if (a.ids != nullptr) {
            const i64 id = loadId<S>(a, present, token);
            route = resolve<S>(a.placement, id, weight);
            if (owned) {
                a.kept.routes[index] = route.word;
                a.kept.weights[index] = weight;
                if (id != -1 && !a.placement.holds(id)) {
                    a.watch.reportInput({kBadId, a.operation, token, id, a.placement.experts});
                }
            }
        } else if (present) {
            route.word = a.kept.routes[index];
        }
        if (present) routes[E::row() * S::kTopK + E::k()] = route.word;

        // Only the expert's rank needs the weight.
        const bool remote = route.exists() && route.rank() != step.rank();
        if (owned && remote && !step.failed) {
            step.staged<float>(route.rank(), a.staging.weightsOffset)[step.rank() * a.staging.sourceEntries + index] =
                weight;
        }

        // A pushed row goes to each rank that wants it; a pulled one goes to the outbox once.
        const bool leaves = route.leads() && (remote || step.isSplit()) && !step.failed;
        const bool isFirst = E::countEarlier(E::where(leaves)) == 0;
        const bool pushed = a.note & kPushed;
        const u64 rowOffset = u64(token) * S::kRowBytes;
        u8* destination = nullptr;
        if (leaves && (pushed || isFirst)) {
            destination = stagedRows(step, pushed ? route.rank() : step.rank(), step.rank()) + rowOffset;
        }
        scatter.describe(present, E::row(), a.input + rowOffset, destination);
        return leaves;
    }

    SHUNT_INLINE void broadcastRoutes(const Step& step, const Span<S>& tile) const {
        const u32 offset = step.rank() * step.a.staging.sourceEntries + tile.first * S::kTopK;
        for (u32 peer = warpIndex(); peer < step.ranks() && !step.failed; peer += kWorkerWarps) {
            if (peer == step.rank()) continue;
            u32* there = step.staged<u32>(peer, 0) + offset;
            for (u32 i = tile.firstOwnedIndex() * S::kTopK + laneIndex(); i < tile.rows() * S::kTopK; i += kWarpSize) {
                there[i] = routes[i];
            }
        }
    }
};

} // namespace shunt::ll
