// The second half of `route`: from every source's metadata, a rank works out its node's received rows, and records what
// it will have to do with each token. The ranks of a node all find the same slots, so none needs to tell another.
#pragma once

#include "ht/metadata.cuh"

namespace shunt::ht {

// Sums over the sources, which planning leaves in the rank's staging for writing the records.
struct Totals {
    const Step& step;

    // The rows that lower sources send to a bucket of a local peer. Past the last source: where the bucket starts.
    SHUNT_INLINE u32& base(u32 source, u32 localRank, u32 column) const {
        const Arguments& a = step.a;
        return step.staged<u32>(
            step.rank(),
            a.staging.basesOffset)[(source * a.forwarding.localRanks + localRank) * a.rankBuckets + column];
    }

    // Where a source's token records start, among those of their kind in a chunk.
    SHUNT_INLINE u32& place(u32 source, u32 chunk) const {
        return step.staged<u32>(step.rank(), step.a.staging.placesOffset)[source * step.a.chunks + chunk];
    }
};

template <typename S>
struct Planner {
    const Step& step;
    BlockSum& sums;

    // Each local peer is a job for one block, and so are the token records.
    SHUNT_INLINE void run() const {
#pragma unroll 1
        for (u32 job = blockIdx.x; job <= step.a.forwarding.localRanks; job += gridDim.x) {
            if (job < step.a.forwarding.localRanks) {
                placeRows(job);
            } else {
                placeRecords();
            }
        }
    }

private:
    SHUNT_INLINE void placeRows(u32 localRank) const {
        const Arguments& a = step.a;
        const Totals totals = {step};
        const u32 localPeer = a.forwarding.localPeers[localRank];
        u32 paddedRows = 0, tokens = 0;
#pragma unroll 1
        for (u32 first = 0; first < a.rankBuckets; first += kWorkers) {
            const u32 column = first + threadIdx.x;
            u32 count = 0;
#pragma unroll 4
            for (u32 source = 0; column < a.rankBuckets && source < step.ranks(); ++source) {
                const u32 sent =
                    step.isAbsent(source) ? 0 : metadataOf(step, source).total(rankBucket(step, localPeer) + column);
                totals.base(source, localRank, column) = count;
                count += sent;
                if (column == 0 && localPeer == step.rank())
                    a.plan.rankSums[source] = S::kExpertMajor ? count : min(count, a.capacity);
            }
            if (column == 0) tokens = count;
            const u32 padded = column == 0 ? 0 : roundUp(count, a.alignment);
            const u32 offset = sums.before(padded, paddedRows);
            if (column < a.rankBuckets) totals.base(step.ranks(), localRank, column) = offset;
            if (localPeer == step.rank() && column - 1 < a.localExperts) writeCounts(column - 1, count, padded, offset);
        }
        if (localPeer != step.rank() || threadIdx.x != 0) return;
        const u32 total = S::kExpertMajor ? paddedRows : tokens;
        a.plan.summary->total = total;
        if (total > a.capacity && a.failsOnOverflow) step.reportInput(kOverflow, 0, total, a.capacity);
    }

    // Counts are of the rows that fit. Flat rows that do not are taken off as they are written.
    SHUNT_INLINE void writeCounts(u32 expert, u32 count, u32 padded, u32 offset) const {
        const Plan& plan = step.a.plan;
        const u32 start = min(offset, step.a.capacity);
        const u32 room = S::kExpertMajor ? step.a.capacity - start : ~0u;
        plan.counts[expert] = min(count, room);
        plan.paddedCounts[expert] = min(padded, room);
        plan.offsets[expert] = start;
        plan.expertSums[expert] = (S::kExpertMajor ? start : offset) + min(count, room);
    }

    SHUNT_INLINE void placeRecords() const {
        const Arguments& a = step.a;
        u32 records = 0;
#pragma unroll 1
        for (u32 kind = kCarried; kind <= kArriving; ++kind) {
#pragma unroll 1
            for (u32 first = 0; first <= a.chunks; first += kWorkers) {
                const u32 chunk = first + threadIdx.x;
                const u32 count = chunk >= a.chunks ? 0 : kind == kCarried ? placeCarried(chunk) : placeArriving(chunk);
                const u32 start = sums.before(count, records);
                if (chunk <= a.chunks) a.plan.starts[kind * (a.chunks + 1) + chunk] = start;
            }
        }
        if (warpIndex() != 0) return;
        u32 most = 1;
        Step::forEachLane(step.ranks(), [&](u32 source) { most = max(most, batchOf(step, source)); });
        most = __reduce_max_sync(kWholeWarp, most);
        if (laneIndex() != 0) return;
        a.plan.summary->rounds = ceilDiv(most, a.chunkTokens);
        a.plan.summary->batch = a.batch;
    }

    SHUNT_INLINE u32 placeCarried(u32 chunk) const {
        const Arguments& a = step.a;
        u32 count = min(a.chunkTokens, a.batch - min(a.batch, chunk * a.chunkTokens));
#pragma unroll 1
        for (u32 channel = 1; S::kMultiNode && channel < a.forwarding.channels; ++channel) {
            if (step.isAbsent(a.forwarding.sources[channel])) continue;
            const u32 rows = metadataAt(step, step.rank(), channel).countIn(nodeBucket(step, a.forwarding.node), chunk);
            Totals{step}.place(a.forwarding.sources[channel], chunk) = count;
            a.plan.imported[chunk * a.forwarding.channels + channel] = rows;
            count += rows;
        }
#pragma unroll 1
        for (u32 node = 0; S::kMultiNode && node < a.forwarding.nodes; ++node) {
            a.plan.exported[chunk * a.forwarding.nodes + node] =
                metadataAt(step, step.rank(), 0).countIn(nodeBucket(step, node), chunk);
        }
        return count;
    }

    SHUNT_INLINE u32 placeArriving(u32 chunk) const {
        u32 count = 0;
#pragma unroll 4
        for (u32 source = 0; source < step.ranks(); ++source) {
            if (step.peer(source).forwarder == step.rank()) continue;
            const u32 rows = metadataOf(step, source).countIn(rankBucket(step, step.rank()), chunk);
            Totals{step}.place(source, chunk) = count;
            count += rows;
        }
        return count;
    }
};

// Turns routing entries into token records and top-k records. A team takes as many tokens as it has lanes for.
template <typename S>
struct RecordWriter {
    using E = Entry<S>;

    const Step& step;

    SHUNT_INLINE void run() const {
        const Arguments& a = step.a;
        if (!E::hasTeam()) return;
        const u32 turns = ceilDiv(min(a.maxTokens, a.plan.summary->rounds * a.chunkTokens), E::kTeamRows);

        // A block takes a run of turns, and so looks up few sources, and finds the counts of its chunks in L1.
        const u32 each = ceilDiv(step.ranks() * turns, gridDim.x);
        const u32 end = min(step.ranks() * turns, (blockIdx.x + 1) * each);
#pragma unroll 1
        for (u32 item = blockIdx.x * each + E::team(); item < end;) {
            const u32 source = item / turns, first = source * turns;
            item = first + writeRun(source, item - first, min(turns, end - first));
        }
    }

    // After a failure the counts are zero, so that the caller's kernels have nothing to do.
    SHUNT_INLINE void writeNothing() const {
        const Plan& plan = step.a.plan;
        if (threadIdx.x == 0) plan.summary->total = 0;
        Step::forEachOfGrid(step.a.localExperts, [&](u64 expert) {
            plan.counts[expert] = plan.paddedCounts[expert] = plan.offsets[expert] = plan.expertSums[expert] = 0;
        });
        Step::forEachOfGrid(step.ranks(), [&](u64 source) { plan.rankSums[source] = 0; });
    }

private:
    static SHUNT_INLINE u32 tokenOf(u32 turn) {
        return turn * E::kTeamRows + E::laneInTeam() / S::kLanesPerRow;
    }

    // This team's turns at one source's tokens, up to `end`. Returns the one that would be next.
    SHUNT_INLINE u32 writeRun(u32 source, u32 turn, u32 end) const {
        const Peer from = step.peer(source);
        const Metadata metadata = metadataAt(step, from.forwarder, from.channel);
        const u32 batch = step.isAbsent(source) ? 0 : metadata.batch();
        Vector<16> next = wordsOfEntry(metadata, tokenOf(turn));
#pragma unroll 1
        for (; turn < end; turn += E::kTeams) {
            RoutingEntry routingEntry;
            memcpy(&routingEntry, &next, sizeof(routingEntry));
            next = wordsOfEntry(metadata, tokenOf(turn + E::kTeams));
            write(source, from, metadata, tokenOf(turn), tokenOf(turn) < batch && E::k() < S::kTopK, routingEntry);
            __syncwarp();
        }
        return turn;
    }

    // A `RoutingEntry` that is read ahead stays in words. Its fields would be repacked at once, which waits for it.
    SHUNT_INLINE Vector<16> wordsOfEntry(const Metadata& metadata, u32 token) const {
        const u32 index = min(token, step.a.maxTokens - 1) * S::kTopK + min(E::k(), S::kTopK - 1);
        return Vector<16>::loadIf(true, reinterpret_cast<const u8*>(metadata.routingEntries() + index));
    }

    SHUNT_INLINE void write(u32 source, const Peer& from, const Metadata& metadata, u32 token, bool present,
                            RoutingEntry routingEntry) const {
        const Arguments& a = step.a;
        const u32 chunk = token / a.chunkTokens;
        if (!present) routingEntry.route = {Route::kNone};
        const Route route = routingEntry.route;

        const Peer to = step.peer(route.exists() ? route.rank() : step.rank());
        const bool inNode = route.exists() && (!S::kMultiNode || to.node == a.forwarding.node);
        const bool carried = from.forwarder == step.rank();
        const bool own = source == step.rank();
        const bool mine = carried ? inNode : route.rank() == step.rank();
        const auto wanted = E::where(mine);
        const u32 position = E::from(lowestBit(wanted), u32(carried ? routingEntry.inNode : routingEntry.inRank));
        const u32 partial = S::kMultiNode ? partialInNode(route, inNode) : route.partial();
        if (!present || (wanted == 0 && !own)) return;

        const u32 record = step.start(carried ? kCarried : kArriving, chunk) +
                           (own ? token - chunk * a.chunkTokens : Totals{step}.place(source, chunk) + position);
        const int slot = mine ? slotOf(metadata, routingEntry, source, to.localRank, chunk) : -1;
        a.plan.topKRecords[record * S::kTopK + E::k()] = {route.withPartial(partial), slot, routingEntry.weight};
        if (E::k() == 0) a.plan.records[record] = {token, u16(from.channel), u16(carried ? position : from.forwarder)};
        if (own) a.plan.origins[token * S::kTopK + E::k()] = {routingEntry.inNode, routingEntry.first};
        if (!S::kExpertMajor && slot < 0 && route.rank() == step.rank()) {
            atomicSub(&a.plan.counts[route.localExpert()], 1);
#pragma unroll 1
            for (u32 expert = route.localExpert(); expert < a.localExperts; ++expert)
                atomicSub(&a.plan.expertSums[expert], 1);
        }
    }

    static SHUNT_INLINE u32 partialInNode(Route route, bool inNode) {
        typename E::Mask sameRank, lowerRank;
        E::compare(route.rank(), sameRank, lowerRank);
        return bitCount(E::where(inNode && route.leads()) & lowerRank);
    }

    SHUNT_INLINE int slotOf(const Metadata& metadata, const RoutingEntry& routingEntry, u32 source, u32 localRank,
                            u32 chunk) const {
        const Totals totals = {step};
        const u32 column = S::kExpertMajor ? 1 + routingEntry.route.localExpert() : 0;
        const u32 slot = totals.base(step.ranks(), localRank, column) + totals.base(source, localRank, column) +
                         metadata.before(rankBucket(step, routingEntry.route.rank()) + column)[chunk] +
                         (S::kExpertMajor ? routingEntry.inExpert : routingEntry.inRank);
        return slot < step.a.capacity ? int(slot) : -1;
    }
};

} // namespace shunt::ht
