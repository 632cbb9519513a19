// The sending half of low-latency dispatch. The source numbers its tokens for each rank and each expert, and sends each
// rank its counts, a record of each token that it needs, and the rows. The host half is HostSender.java.
#pragma once

#include "ll/input_rows.cuh"
#include "ll/records.cuh"

namespace shunt::ll {

// Turns the caller's ids into routes, and counts them. Every block counts all of the rank's tokens, which is faster
// than hearing from the others.
template <typename S>
struct Counter {
    const Arguments& a;
    Histogram& histogram;

    // Whether the handle's kept routes stand in for the caller's ids.
    SHUNT_INLINE bool isRouted() const { return a.topK.ids == nullptr; }

    SHUNT_INLINE TopK routing() const {
        return isRouted() ? TopK{a.kept.routes, a.kept.weights, sizeof(Route)} : a.topK;
    }

    // The token may count from the start of its chunk, since chunks are multiples of the ways.
    SHUNT_INLINE Route locate(i64 id, u32 token) const {
        return SHUNT_RARELY(isRouted()) ? Route{u32(id)}.unresolved()
                                        : a.placement.locate(id, S::kReplicated ? token : 0);
    }

    SHUNT_INLINE u32 bucketOf(u32 rank) const { return S::kExpertMajor ? rank * a.rankBuckets : rank; }

    SHUNT_INLINE u32 bucketOf(Route route) const { return bucketOf(route.rank()) + 1 + route.localExpert(); }

    // For workers: the tokens from `first` that the histogram has room for.
    SHUNT_INLINE void countChunk(u32 first) const {
        constexpr u32 kInFlight = 3;
        const u32 entries = min(a.batch - first, a.buckets.chunkTokens()) * S::kTopK;
#pragma unroll 1
        for (u32 base = warpIndex() * kWarpSize; base < entries; base += kInFlight * kWorkers) {
            const auto entry = [&](u32 i) { return min(base + i * kWorkers + laneIndex(), entries - 1); };
            i64 ids[kInFlight] = {};
#pragma unroll
            for (u32 i = 0; i < kInFlight; ++i) {
                if (i == 0 || entries > kWorkers) ids[i] = routing().idAt(first * S::kTopK + entry(i));
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight && (i == 0 || base + i * kWorkers < entries); ++i)
                count(locate(ids[i], entry(i) / S::kTopK), entry(i) / S::kTopK);
        }
    }

    // How many of the chunk's earlier tokens, and of earlier chunks', go to the route's rank and to its expert.
    SHUNT_INLINE void number(Route route, u32 token, u32& position, u32& index) const {
        const Route any = {route.exists() ? route.word : 0};
        if constexpr (S::kExpertMajor) {
            u32 numbers[2];
            histogram.number(a.buckets, {bucketOf(any.rank()), bucketOf(any)}, token, numbers);
            position = numbers[0], index = numbers[1];
        } else {
            u32 numbers[1];
            histogram.number(a.buckets, {any.rank()}, token, numbers);
            position = numbers[0], index = 0;
        }
    }

private:
    // Neighbouring entries are in neighbouring lanes. Atomics on one word take turns, so repeats are left out.
    SHUNT_INLINE void count(Route route, u32 token) const {
        const u32 delivery = route.rank() << 16 | token;
        const bool repeats = __shfl_up_sync(kWholeWarp, delivery, 1) == delivery && laneIndex() != 0;
        if (route.exists() && !repeats) histogram.mark(a.buckets, bucketOf(route.rank()), token);
        if (S::kExpertMajor && route.exists()) histogram.mark(a.buckets, bucketOf(route), token);
    }
};

template <typename S>
struct Sender {
    using E = Entry<S>;
    const Step<S>& step;
    const Counter<S> counter;
    const InputRows<S> rows;
    u8** offers; // in shared memory: each peer's output, or null

    // Before the step opens, for workers: starts the reads that would otherwise follow the ids'.
    static SHUNT_INLINE void prefetchInputs(const Arguments& a) {
        const u32 word = threadIdx.x * (kSectorBytes / sizeof(u32));
        const u32 ways = S::kReplicated ? min(a.batch, a.placement.wayMask + 1) : 1;
        if (word < ways * a.placement.experts) prefetch(a.placement.table + word);

        const u32 entry = (warpFromLast() * kWarpSize + laneIndex()) / S::kLanesPerRow * S::kTopK;
        if (entry < a.batch * S::kTopK && a.topK.weights != nullptr) prefetch(a.topK.weights + entry);
    }

    // The first chunk has been counted and measured. False for all workers on failure.
    SHUNT_INLINE bool run() const {
        const Arguments& a = step.a;
#pragma unroll 1
        for (u32 first = 0;; first += a.buckets.chunkTokens()) {
            // The last chunk completes the counts. Rows that go direct may have to wait for the peers' own.
            const u32 tokens = rows.tokensFrom(first);
            const bool last = first + tokens == a.batch;
            if (last && !step.isAlone()) sendCounts();
            if (first == 0 && needsOffers() && anyWorker(!findOffers())) return false;

            sendRecords(first, tokens);
            sendRows(first, tokens);
            if (!SHUNT_RARELY(!last)) return true;

            // Count the next chunk.
            syncWorkers();
            counter.histogram.advance(a.buckets);
            rows.clear();
            syncWorkers();
            counter.countChunk(first + tokens);
            rows.measure(first + tokens);
            syncWorkers();
        }
    }

private:
    // A peer's header says that its output is ready, and where. A workspace is at this rank's own offset, and a
    // source's part of it is ready once the source has combined; but in the expert-major layout sources have no parts.
    SHUNT_INLINE bool needsOffers() const {
        return step.is(Mode::kDirect) && step.ranks() > 1 &&
               (S::kExpertMajor || !step.is(Mode::kWorkspace) || step.a.mustDeliver);
    }

    // For each bucket, what the lower sources have counted. It lies after the histogram.
    SHUNT_INLINE u32* lowerCounts() const {
        return counter.histogram.words + (1 + step.a.buckets.chunkWords) * step.a.buckets.count;
    }

    // By the middle warps, which are the least likely to have other work.
    SHUNT_INLINE void sendCounts() const {
        const Arguments& a = step.a;
        const bool shares = S::kExpertMajor && a.sharesCounts;
        const u32 words = shares ? a.buckets.count : S::kExpertMajor ? a.rankBuckets : 1;
#pragma unroll 1
        for (u32 index = (threadIdx.x + kWorkers - 4 * kWarpSize) % kWorkers; index < words; index += kWorkers) {
#pragma unroll 1
            for (u32 peer = blockIdx.x; peer < step.ranks(); peer += gridDim.x) {
                const u32 count = counter.histogram.total(a.buckets, (shares ? 0 : counter.bucketOf(peer)) + index);
                if (!step.isAbsent(peer))
                    storeRelaxed(step.countsIn(step.routingFor(peer)) + index, step.tagged(count));
            }
        }
        __syncwarp();
    }

    // Counts are only to be trusted if every rank is in this operation, so it waits for all the headers.
    SHUNT_INLINE bool findOffers() const {
        bool sound = step.holdsForAll(step.ranks(), [&](u32 peer) {
            Header header = step.peekHeader(peer);
            if (!step.awaitHeader(peer, header)) return false;
            offers[peer] = header.mode().has(Mode::kOffersOutput) ? step.resolve(peer, header.windowOffset()) : nullptr;
            if (!SHUNT_RARELY(step.a.mustDeliver && !header.mode().has(Mode::kOffersOutput))) return true;
            step.fail(kUnoffered, peer, 0, 0);
            return false;
        });
#pragma unroll 1
        for (u32 bucket = threadIdx.x; S::kExpertMajor && bucket < step.a.buckets.count && sound; bucket += kWorkers) {
            sound = sumLowerSources(bucket);
        }
        __syncwarp();
        return sound;
    }

    SHUNT_INLINE bool sumLowerSources(u32 bucket) const {
        constexpr u32 kInFlight = 7;
        const auto countFrom = [&](u32 source) { return step.countsIn(step.routingFrom(source)) + bucket; };
        u32 sum = 0;
#pragma unroll 1
        for (u32 first = 0; first < step.rank(); first += kInFlight) {
            u32 part, late;
            const auto look = [&] {
                u64 words[kInFlight];
#pragma unroll
                for (u32 i = 0; i < kInFlight; ++i)
                    words[i] = first + i < step.rank() ? loadRelaxed(countFrom(first + i)) : step.tagged(0);
                part = 0, late = ~0u;
#pragma unroll
                for (u32 i = 0; i < kInFlight; ++i) {
                    part += u32(words[i]);
                    if (!step.isCurrent(words[i])) late = first + i;
                }
                return late == ~0u;
            };
#pragma unroll 1
            while (!look()) {
                u64 word = loadRelaxed(countFrom(late));
                if (!step.awaitWords(late, countFrom(late), word)) return false;
            }
            sum += part;
        }
        lowerCounts()[bucket] = sum;
        return true;
    }

    // The row of its rank's output that an entry becomes, if that can be known here.
    SHUNT_INLINE u32 slotFor(Route route, u32 position, u32 index) const {
        const u32 lower =
            S::kExpertMajor && needsOffers() && route.exists() ? lowerCounts()[counter.bucketOf(route)] : 0;
        return slotOf(step, step.rank(), position, route.localExpert(), lower + index);
    }

    SHUNT_INLINE bool stays(Route route) const {
        return route.rank() == step.rank() && step.is(Mode::kDeliversOwn);
    }

    // A worker takes one top-k entry.
    SHUNT_INLINE void sendRecords(u32 first, u32 tokens) const {
#pragma unroll 1
        for (u32 base = Teams<S>::fromLast() * E::kTeamRows; E::hasTeam() && base < tokens;
             base += Teams<S>::inGrid() * E::kTeamRows) {
            const u32 inChunk = base + E::laneInTeam() / S::kLanesPerRow;
            const bool present = inChunk < tokens && E::k() < S::kTopK;
            sendRecord(present, first + (present ? inChunk : 0), present ? inChunk : 0);
        }
    }

    SHUNT_INLINE void sendRecord(bool present, u32 token, u32 inChunk) const {
        const Arguments& a = step.a;

        // Resolve the entry, and keep its route for combine and for dispatching again.
        const u32 entry = token * S::kTopK + (present ? E::k() : 0);
        const i64 id = counter.routing().idAt(entry) | (present ? 0 : -1);
        float weight = counter.routing().weightAt(entry);
        const Route located = counter.locate(id, inChunk);
        u32 position, index, first;
        typename E::Mask sameRank;
        counter.number(located, inChunk, position, index);
        const Route resolved = resolve<S>(located, weight, sameRank, first);
        if (present && !counter.isRouted()) {
            a.kept.routes[entry] = resolved.word;
            a.kept.weights[entry] = weight;
            if (S::kExpertMajor) a.kept.firsts[entry] = first;
        }

        // Tell its rank, or else do here what that rank would.
        const Route route = step.unlessAbsent(resolved);
        const u32 slot = slotFor(route, position, index);
        TokenRecord<S> record = {route.partial() << kIndexBits | token, sameRank,
                                 route.localExpert() << kIndexBits | index, weight};
        if (route.exists() && !stays(route)) record.send(step, route.rank(), position);
        if (stays(route) || (route.exists() && (!S::kExpertMajor || step.isInternode(route.rank())))) {
            a.kept.slots[entry] = step.isInternode(route.rank()) ? position : slot;
        }
        __syncwarp();
        record.entries = E::where(stays(route));
        const u32 ownPosition = E::from(lowestBit(record.entries), position);
        if (present && record.entries != 0) {
            keepArrival(step, record, ownPosition, step.rank(), a.mode, ownPosition,
                        S::kExpertMajor ? slot : slotFor(route, ownPosition, 0));
        }
        const bool known = S::kMasks ? a.placement.holds(id) : located.exists(); // with masking it may be unplaced
        if (SHUNT_RARELY(id != -1 && !known && !counter.isRouted()))
            step.reportInput(kBadId, token, id, a.placement.experts);
        __syncwarp();
    }

    // A team takes a piece of a row, and its lanes the token's top-k entries.
    SHUNT_INLINE void sendRows(u32 first, u32 tokens) const {
        if (step.is(Mode::kZeroCopy) && !step.is(Mode::kDeliversOwn)) return;
        const u32 items = rows.itemsOf(tokens);
#pragma unroll 1
        for (u32 item = rows.firstItem(); item < items; item += rows.itemStride()) {
            const u32 token = first + rows.tokenOfItem(item);
            const i64 id = counter.routing().idAt(token * S::kTopK + min(E::laneInTeam(), S::kTopK - 1));
            const InputPiece<S> piece = rows.read(first, item, items);
            const Route route = step.unlessAbsent(counter.locate(E::laneInTeam() < S::kTopK ? id : -1, token));
            piece.template store<Reuse::kSoon>(step.a.tensors, targetOf(route, token, rows.tokenOfItem(item)),
                                               step.is(Mode::kMarked));
        }
    }

    // A token goes to each of its rows in an output, to a rank's staging once, and to the send buffer once in all.
    // A repeated id names the same row of an output twice, which is harmless.
    SHUNT_INLINE Target targetOf(Route route, u32 token, u32 inChunk) const {
        const Arguments& a = step.a;
        u32 position, index;
        counter.number(route, inChunk, position, index);
        if (S::kExpertMajor && step.isAlone())
            return route.exists() ? Target::ofSlot<S>(a.tensors, slotFor(route, 0, index)) : Target{};
        const u32 peer = route.rank();
        const bool unsent = stays(route) || (peer == step.rank() && step.readsOwnInput());
        const bool pulled = step.is(Mode::kPulled) && route.exists() && !unsent && !step.isInternode(peer);
        const bool leads = E::isFirstInTeam(pulled ? kMaxRanks : peer);
        if (!route.exists()) return {};
        const bool isRow = S::kExpertMajor || leads;
        if (stays(route)) return isRow ? Target::ofSlot<S>(a.tensors, slotFor(route, position, index)) : Target{};

        Target target = {};
        if (leads && !unsent && !step.is(Mode::kZeroCopy))
            target = Target::onWire<S>(wireRow(peer, pulled, token, position));
        if (step.is(Mode::kDirect)) {
            // A peer lays out its scales itself, so they are staged all the same.
            u8* output = needsOffers() ? offers[peer] : step.resolve(peer, step.header());
            if (output != nullptr && isRow) target.row = output + u64(slotFor(route, position, index)) * S::kRowBytes;
        }
        return target;
    }

    SHUNT_INLINE u8* wireRow(u32 peer, bool pulled, u32 token, u32 position) const {
        if (step.isInternode(peer)) return step.networkRow(step.routingFor(peer), position);
        if (step.is(Mode::kMarked)) return step.markedRow(step.a.marked.ofRank[peer], step.rank(), position);
        return step.stagedRow(pulled ? step.rank() : peer, step.rank(), pulled ? token : position);
    }
};

} // namespace shunt::ll
