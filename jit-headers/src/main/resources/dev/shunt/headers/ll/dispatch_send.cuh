// The sending half of low-latency dispatch. The source numbers its tokens for each rank and each expert, and sends each
// rank its counts, a record of each token that it needs, and the rows. The host half is HostSender.java.
#pragma once

#include "ep/scaled_scatter.cuh"
#include "ll/records.cuh"

namespace shunt::ll {

// For workers, before the step opens.
template <typename S>
SHUNT_INLINE void prefetchRouting(const Arguments& a) {
    const u32 offset = threadIdx.x * kSectorBytes;
    const u32 entries = a.topK.ids == nullptr ? 0 : a.batch * S::kTopK;
    if (offset < entries * a.topK.idBytes) prefetch(static_cast<const u8*>(a.topK.ids) + offset);
    if (offset < entries * sizeof(float)) prefetch(a.topK.weights + offset / sizeof(float));
    if (offset < a.placement.experts * sizeof(u32)) prefetch(a.placement.table + offset / sizeof(u32));
    if (!S::kExpertMajor && offset < a.localExperts * sizeof(int)) prefetch(a.labels.expertIds + offset / sizeof(int));
}

template <typename S>
struct Sender {
    using E = Entry<S>;
    const Step<S>& step;
    Tally& tally;
    ScatterFor<S>& scatter;

    // `span` is this block's part of the batch. False for all workers on failure.
    SHUNT_INLINE bool run(const Span<S>& span) const {
        const Arguments& a = step.a;
#pragma unroll 1
        for (u32 chunk = 0;; chunk += a.buckets.chunkTokens()) {
            // Count the chunk. The first tile, which may be empty, is resolved while the last warps do that.
            const u32 end = min(a.batch, chunk + a.buckets.chunkTokens());
            const u32 first = max(span.first, chunk);
            countChunk(chunk, end);
#pragma unroll 1
            for (u32 token = first; token == first || token < min(span.end, end); token += S::kTileRows) {
                const auto tile = span.tileAt(token, max(token, end));
                const bool describes = token < span.end && E::warpIsIn(tile);
                const Resolved entry = describes ? resolveEntry(tile) : Resolved{};
                syncWorkers();

                // Send the counts, find where each row goes, and move the rows.
                bool sound = token != first || end != a.batch || step.isAlone() || exchangeCounts();
                if (describes) sound &= describe(tile, chunk, entry);
                if (anyWorker(!sound)) return false;
                if (token < span.end) {
                    scatter.template run<Reuse::kNone, Reuse::kSoon>(tile, isAligned(), a.cargo,
                                                                     step.is(Mode::kMarked));
                }
            }
            if (end == a.batch) return true;
            tally.advance(a.buckets);
            syncWorkers();
        }
    }

private:
    struct Resolved {
        Route route;
        float weight;
        u32 sameRank;
        Header ofTarget; // a first look, if its offer is needed
    };

    SHUNT_INLINE bool isAligned() const {
        return S::isAligned(step.a.cargo.input) && (!step.is(Mode::kDeliversOwn) || S::isAligned(step.a.cargo.output));
    }

    SHUNT_INLINE bool isRouted() const {
        return step.a.topK.ids == nullptr;
    }

    // The caller's ids and weights, or else the kept routes in their place.
    SHUNT_INLINE TopK routing() const {
        return isRouted() ? TopK{step.a.kept.routes, step.a.kept.weights, sizeof(Route)} : step.a.topK;
    }

    SHUNT_INLINE Route locate(i64 id) const {
        const Route located = step.a.placement.locate(id);
        return isRouted() ? Route{u32(id)}.unresolved() : located;
    }

    SHUNT_INLINE u32 bucketOf(u32 rank) const {
        return S::kExpertMajor ? rank * step.a.rankBuckets : rank;
    }

    SHUNT_INLINE u32 bucketOf(Route route) const {
        return bucketOf(route.rank()) + 1 + route.localExpert();
    }

    // A peer's header says that its output is ready, and where. A workspace is at this rank's own offset, and a
    // source's part of it is ready once the source has combined; but in the expert-major layout sources have no parts.
    SHUNT_INLINE bool needsOffers() const {
        return step.is(Mode::kDirect) && !step.isAlone() && (S::kExpertMajor || !step.is(Mode::kWorkspace));
    }

    // Every block counts all of the rank's tokens, which is faster than hearing from the others.
    SHUNT_INLINE void countChunk(u32 first, u32 end) const {
        constexpr u32 kInFlight = 3;
        const u32 entries = (end - first) * S::kTopK;
#pragma unroll 1
        for (u32 base = (kWorkerWarps - 1 - warpIndex()) * kWarpSize; base < entries; base += kInFlight * kWorkers) {
            const auto entry = [&](u32 i) { return min(base + i * kWorkers + laneIndex(), entries - 1); };
            Route routes[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) routes[i] = locate(routing().idAt(first * S::kTopK + entry(i)));
#pragma unroll
            for (u32 i = 0; i < kInFlight && base + i * kWorkers < entries; ++i) count(routes[i], entry(i) / S::kTopK);
        }
    }

    // Neighbouring entries are in neighbouring lanes. Atomics on one word take turns, so repeats are left out.
    SHUNT_INLINE void count(Route route, u32 token) const {
        const u32 visit = route.rank() << 16 | token;
        const bool repeats = __shfl_up_sync(kWholeWarp, visit, 1) == visit && laneIndex() != 0;
        if (route.exists() && !repeats) tally.mark(step.a.buckets, bucketOf(route.rank()), token);
        if (S::kExpertMajor && route.exists()) tally.mark(step.a.buckets, bucketOf(route), token);
    }

    // By the last workers, which are the least likely to have a tile to describe.
    SHUNT_INLINE bool exchangeCounts() const {
        const Arguments& a = step.a;
        const bool shares = S::kExpertMajor && a.sharesCounts;
#pragma unroll 1
        for (u32 peer = blockIdx.x; peer < step.ranks(); peer += gridDim.x) {
#pragma unroll 1
            for (u32 index = kWorkers - 1 - threadIdx.x; index < (shares ? a.buckets.count : a.rankBuckets);
                 index += kWorkers) {
                const u32 count = tally.total(a.buckets, (shares ? 0 : bucketOf(peer)) + index);
                if (!step.isAbsent(peer))
                    storeRelaxed(step.countsIn(step.routingFor(peer)) + index, step.tagged(count));
            }
        }
        __syncwarp();
        // Slots that rest on the peers' counts are right only if all of them are in this operation.
        if (!S::kExpertMajor || !needsOffers()) return true;
        return step.holdsForAll(step.ranks(), [&](u32 peer) {
            Header header = step.peekHeader(peer);
            return step.awaitHeader(peer, header);
        });
    }

    // The whole route of this worker's entry, which is kept for combine and for dispatching again.
    SHUNT_INLINE Resolved resolveEntry(const Span<S>& tile) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 token = tile.first + E::row();
        const u32 index = present ? token * S::kTopK + E::k() : 0;
        const i64 id = routing().idAt(index) | (present ? 0 : -1);
        const Route located = locate(id);
        Resolved entry = {{}, routing().weights[index]};
        if (needsOffers() && located.exists()) entry.ofTarget = step.peekHeader(located.rank());
        entry.route = resolve<S>(located, entry.weight, entry.sameRank);
        if (!isRouted() && present && E::row() >= tile.firstOwnedIndex()) {
            a.kept.routes[index] = entry.route.word;
            a.kept.weights[index] = entry.weight;
            if (SHUNT_RARELY(id != -1 && !located.exists())) step.reportInput(kBadId, token, id, a.placement.experts);
        }
        __syncwarp();
        return entry;
    }

    SHUNT_INLINE bool describe(const Span<S>& tile, u32 chunk, const Resolved& entry) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const bool owned = present && E::row() >= tile.firstOwnedIndex();
        const u32 token = tile.first + E::row();
        const Route route = step.unlessAbsent(entry.route);
        const u32 target = route.exists() ? route.rank() : step.rank();
        const bool stays = route.rank() == step.rank() && step.is(Mode::kDeliversOwn);
        const bool leaves = route.exists() && !stays;

        // Number the entry among the tokens of its rank and of its expert, and tell that rank.
        const u32 ofExpert = S::kExpertMajor && route.exists() ? bucketOf(route) : 0;
        u32 numbers[S::kExpertMajor ? 2 : 1] = {};
        if constexpr (S::kExpertMajor) {
            tally.number(a.buckets, {bucketOf(target), ofExpert}, present ? token - chunk : 0, numbers);
        } else {
            tally.number(a.buckets, {bucketOf(target)}, present ? token - chunk : 0, numbers);
        }
        const u32 position = numbers[0];
        const TokenRecord record = {route.share() << kIndexBits | token, entry.sameRank,
                                    route.localExpert() << kIndexBits | numbers[S::kExpertMajor], entry.weight};
        if (leaves && owned) record.send(step, target, position);

        // Find its row in the output of that rank, if it may be written from here.
        u8* output = stays ? a.cargo.output : nullptr;
        u32 lower = 0;
        const bool sound =
            !route.exists() || ((!leaves || findOffer(target, entry.ofTarget, output)) &&
                                (!S::kExpertMajor || !needsOffers() || sumLowerSources(ofExpert, lower)));
        const u32 slot = slotOf(step, record, step.rank(), position, lower);
        __syncwarp();

        // A token goes to each of its rows in an output, to a rank's staging once, and to the send buffer once in all.
        const bool pulled = step.is(Mode::kPulled) && !step.isFar(target);
        const bool firstPulled = E::countEarlier(E::where(leaves && pulled)) == 0;
        const bool staged = leaves && route.leads() && !step.is(Mode::kZeroCopy) && (!pulled || firstPulled);
        Destination<S> to = {};
        if (staged) to = Destination<S>::onWire(wireRow(target, token, position));
        if (output != nullptr && (S::kExpertMajor || route.leads())) {
            // A peer lays out its scales itself, so they are staged all the same.
            to = stays ? Destination<S>::ofSlot(a.cargo, output, slot)
                       : Destination<S>{output + u64(slot) * S::kRowBytes, to.scales};
        }
        scatter.describe(present, Source<S>::ofToken(a.cargo, token), to);

        // Keep what combine will need.
        if (owned && (stays || (leaves && (!S::kExpertMajor || step.isFar(target))))) {
            a.kept.slots[token * S::kTopK + E::k()] = step.isFar(target) ? position : slot;
        }
        keepOwn(owned, stays, record, position, slot);
        return sound;
    }

    // Leaves `output` null unless the rows go direct and the peer offers its own.
    SHUNT_INLINE bool findOffer(u32 peer, Header header, u8*& output) const {
        if (!step.is(Mode::kDirect)) return true;
        if (needsOffers() && !step.awaitHeader(peer, header)) return false;
        if (!needsOffers() || header.mode().has(Mode::kOffersOutput)) {
            output = step.resolve(peer, needsOffers() ? header.windowOffset() : step.note());
        }
        return true;
    }

    SHUNT_INLINE bool sumLowerSources(u32 bucket, u32& sum) const {
        constexpr u32 kInFlight = 7;
        const auto countFrom = [&](u32 source) { return step.countsIn(step.routingFrom(source)) + bucket; };
#pragma unroll 1
        for (u32 first = 0; first < step.rank();) {
            u64 words[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) words[i] = loadRelaxed(countFrom(min(first + i, step.rank() - 1)));
            u32 late = 0, part = 0;
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                late |= u32(!step.isCurrent(words[i])) << i;
                part += first + i < step.rank() ? u32(words[i]) : 0;
            }
            if (late == 0) {
                sum += part;
                first += kInFlight;
                continue;
            }
            const u32 source = min(first + __ffs(late) - 1, step.rank() - 1);
            u64 word = loadRelaxed(countFrom(source));
            if (!step.awaitWords(source, countFrom(source), word)) return false;
        }
        return true;
    }

    SHUNT_INLINE u8* wireRow(u32 peer, u32 token, u32 position) const {
        if (step.isFar(peer)) return step.networkRow(step.routingFor(peer), position);
        if (step.is(Mode::kMarked)) return step.markedRow(step.a.marked.ofRank[peer], step.rank(), position);
        const bool pulled = step.is(Mode::kPulled);
        return step.stagedRow(pulled ? step.rank() : peer, step.rank(), pulled ? token : position);
    }

    // A token that is delivered here has no record to be received. Only its entries for this rank know its position.
    SHUNT_INLINE void keepOwn(bool owned, bool stays, TokenRecord record, u32 position, u32 slot) const {
        record.entries = E::where(stays);
        const u32 first = __ffs(record.entries) - 1;
        position = E::from(first, position);
        if constexpr (!S::kExpertMajor) slot = E::from(first, slot);
        if (owned && record.entries != 0) keepArrival(step, record, position, step.rank(), step.a.mode, position, slot);
        __syncwarp();
    }
};

} // namespace shunt::ll
