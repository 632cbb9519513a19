// The receiving half of low-latency dispatch: reads each needed row once and writes it to every slot that wants it.
#pragma once

#include "ll/slots.cuh"

namespace shunt::ll {

template <typename S>
struct Gatherer {
    using E = Entry<S>;
    using Buckets = Slots<S>;
    Buckets slots;
    bool pushed[kMaxRanks];

    SHUNT_INLINE void run(const Step& step, Scatter<S>& scatter) {
        slots.clear(step);
        const bool ready = step.awaitSources([&](u32 source, u64 note) {
            slots.firstToken[source + 1] = u32(note);
            pushed[source] = note & kPushed;
        });
        if (ready) {
            slots.sumTokenCounts(step.ranks());
            syncWorkers();
            const auto span = Span<S>::ofBlock(slots.firstToken[step.ranks()]);
            slots.countBefore(step, span.first);
            for (u32 position = span.first; position < span.end; position += S::kTileRows) {
                if (position != span.first) {
                    slots.nextTile(step);
                    syncWorkers();
                }
                gatherTile(step, span.tileAt(position), scatter);
            }
            if constexpr (!S::kExpertMajor) clearUnsentIds(step);
        }
        // The last span ends the sequence, so its block has the totals. After a failure they are zero.
        if (blockIdx.x == gridDim.x - 1) writeCounts(step);
    }

private:
    struct Incoming {
        u32 source;
        u32 token;
        Route route;
        float weight;
    };

    SHUNT_INLINE void gatherTile(const Step& step, const Span<S>& tile, Scatter<S>& scatter) {
        Incoming incoming = {};
        if (E::warpIsIn(tile)) {
            incoming = read(step, tile);
            slots.mark(step, incoming.route, incoming.source);
        }
        syncWorkers();

        // Only the rows that arrive are described, packed together, so that no load slot is spent on the rest.
        const u64 arrived = slots.arrivedInTile();
        if (E::warpIsIn(tile)) place(step, tile, incoming, arrived, scatter);
        syncWorkers();
        const u32 begin = arrived & 1 ? tile.headBytes : 0;
        const u32 end = __popcll(arrived) * S::kRowBytes - (arrived >> (tile.rows() - 1) ? tile.tailBytes : 0);
        scatter.run(begin, end, S::isAligned(step.a.input) && S::isAligned(step.a.output));
    }

    SHUNT_INLINE Incoming read(const Step& step, const Span<S>& tile) const {
        const Arguments& a = step.a;
        const u32 position = tile.first + min(E::row(), tile.rows() - 1);
        const u32 source = slots.sourceOf(position, step.ranks());
        Incoming incoming = {source, position - slots.firstToken[source], {Route::kNone}, 0.0f};
        const u32 index = incoming.token * S::kTopK + E::k();
        const bool own = source == step.rank();
        const bool fresh = E::isIn(tile) && own && a.ids != nullptr;
        if (E::isIn(tile) && !fresh) {
            const float* weights = step.staged<float>(step.rank(), a.staging.weightsOffset);
            incoming.route.word = routesFrom(step, source)[index];
            incoming.weight = own ? a.kept.weights[index] : weights[source * a.staging.sourceEntries + index];
        }
        if (__any_sync(kWholeWarp, fresh)) {
            float weight = fresh ? a.weights[index] : 0.0f;
            const Route route = resolve<S>(a.placement, loadId<S>(a, fresh, incoming.token), weight);
            if (fresh) incoming = {source, incoming.token, route, weight};
        }
        return incoming;
    }

    SHUNT_INLINE void place(const Step& step, const Span<S>& tile, const Incoming& in, u64 arrived,
                            Scatter<S>& scatter) const {
        const Arguments& a = step.a;
        const bool here = in.route.rank() == step.rank();
        const bool rowArrives = E::isIn(tile) && (arrived >> E::row() & 1);
        int slot = -1;
        if (here && Buckets::takesRow(in.route)) {
            const u32 group = Buckets::groupOf(in.route, in.source);
            const u32 groupRows = S::kExpertMajor ? step.ranks() * a.maxTokens : a.maxTokens;
            slot = group * groupRows + slots.indexIn(Buckets::kFirstGroup + group);
        }

        const u8* rows = in.source == step.rank() && !step.isSplit()
                             ? a.input
                             : stagedRows(step, pushed[in.source] ? step.rank() : in.source, in.source);
        scatter.describe(rowArrives, Buckets::countEarlier(arrived), rows + u64(in.token) * S::kRowBytes,
                         slot < 0 ? nullptr : a.output + u64(slot) * S::kRowBytes);

        if (!E::isIn(tile) || E::row() < tile.firstOwnedIndex()) return;
        if (rowArrives) keep(step, in, slot);
        if constexpr (!S::kExpertMajor) {
            // Tokens that pass by clear the ids past the count, from the far end, so the count need not be known.
            const u32 earlier = slots.indexIn(Buckets::kFirstGroup + in.source);
            const u32 row = rowArrives ? earlier : slots.tokensOf(in.source) - 1 - (in.token - earlier);
            writeId(a, (in.source * a.maxTokens + row) * S::kTopK + E::k(),
                    here ? a.expertIds[in.route.localExpert()] : -1, here ? in.weight : 0.0f);
        }
    }

    SHUNT_INLINE void keep(const Step& step, const Incoming& in, int slot) const {
        const Arguments& a = step.a;
        const bool own = in.source == step.rank();
        const u32 earlier = slots.indexIn(Buckets::listOf(step, in.source));
        const u32 arrival = own ? a.maxTokens - 1 - earlier : a.maxTokens + earlier;
        a.kept.arrivals[arrival * S::kTopK + E::k()] = {slot, S::kExpertMajor ? in.weight : 1.0f};
        if (in.route.rank() == step.rank() && in.route.leads()) {
            a.kept.homes[arrival] = {in.token, u16(in.source), u16(in.route.share())};
        }
        if (own) a.kept.ownSlots[in.token * S::kTopK + E::k()] = slot;
    }

    static SHUNT_INLINE void writeId(const Arguments& a, u32 index, int id, float weight) {
        if (a.receivedIdBytes == 8) {
            static_cast<i64*>(a.receivedIds)[index] = id;
        } else {
            static_cast<int*>(a.receivedIds)[index] = id;
        }
        a.receivedWeights[index] = weight;
    }

    SHUNT_INLINE void clearUnsentIds(const Step& step) const {
        const u32 sourceEntries = step.a.maxTokens * S::kTopK;
        const u32 entries = step.ranks() * sourceEntries;
        for (u32 index = blockIdx.x * kWorkers + threadIdx.x; index < entries; index += gridDim.x * kWorkers) {
            if (index % sourceEntries >= slots.tokensOf(index / sourceEntries) * S::kTopK)
                writeId(step.a, index, -1, 0);
        }
    }

    SHUNT_INLINE void writeCounts(const Step& step) const {
        syncWorkers();
        for (u32 group = threadIdx.x; group < Buckets::groups(step); group += kWorkers) {
            step.a.counts[group] = slots.countThroughTile(Buckets::kFirstGroup + group);
        }
        if (threadIdx.x < Buckets::kFirstGroup) {
            step.a.kept.arrivalCounts[threadIdx.x] = slots.countThroughTile(threadIdx.x);
        }
    }
};

} // namespace shunt::ll
