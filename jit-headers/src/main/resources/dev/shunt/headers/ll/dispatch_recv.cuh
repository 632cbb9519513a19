// The receiving half of low-latency dispatch. A token's slot is its number at its source plus the counts of the lower
// sources. Each row that its source has not delivered is read once, and written to every slot that wants it.
// The host half is HostReceiver.java.
#pragma once

#include "ll/piece.cuh"
#include "ll/records.cuh"

namespace shunt::ll {

template <typename S>
struct Receiver {
    using E = Entry<S>;

    struct Shared {
        BlockUnion ofSources;
        u8 modes[kMaxRanks];
    };

    const Step<S>& step;
    Tally& tally; // its last words take the sources' counts; see `sentBefore`
    Shared& shared;

    // False for a warp that has met a failure.
    SHUNT_INLINE bool run() const {
        // Learn what each source sends, and how. Warps that have finished sending go ahead, if the tally has room.
        const Buckets& buckets = step.a.buckets;
        if (SHUNT_RARELY((3 + buckets.chunkWords) * buckets.count > Tally::kWords)) syncWorkers();
        const u32 sources = shared.ofSources.of(sumCounts());
        if (sources & kFailed) return false;

        // Read the records, and move the rows.
        bool sound = keepRecords();
        summarize(arrivals(), sentBefore(1), sources,
                  [&](u32 group) { return S::kExpertMajor ? sentBefore(step.ranks(), 1 + group) : sentBy(group); });
        if (!S::kScaled && blockIdx.x == 0 && step.says({sources}, Mode::kDirect)) sound = sound && awaitDelivered();
        if constexpr (S::kMarks) {
            if (sources & Mode::kMarked) sound = sound && takeMarkedRows();
        }
        if (shared.ofSources.last() & kAnyToCopy) sound = copyOwnAndThenPeers(sound);
        if (SHUNT_RARELY(step.says({shared.ofSources.last()}, Mode::kZeroCopy))) exchangeDone();
        return sound;
    }

    // With no peer, the sender delivers every row, and its counts are the output's.
    SHUNT_INLINE void runAlone() const {
        if (!isBookkeeper()) return;
        const u32 arrivals = tally.total(step.a.buckets, 0);
        summarize(arrivals, arrivals, 0,
                  [&](u32 group) { return S::kExpertMajor ? tally.total(step.a.buckets, 1 + group) : arrivals; });
    }

    // For any warp.
    SHUNT_INLINE void countNothing() const {
#pragma unroll 1
        for (u32 group = laneIndex(); group < groups(); group += kWarpSize) step.a.counts[group] = 0;
    }

private:
    // What workers find out, beside the bits of modes and of `Summary`.
    enum : u32 { kFailed = 1 << 16, kAnyToCopy = 1 << 17 };

    // The middle warps write what follows from the counts alone.
    static constexpr u32 kFirstBookkeeper = 6 * kWarpSize;
    static constexpr u32 kBookkeepers = 8 * kWarpSize;

    static SHUNT_INLINE bool isBookkeeper() {
        return warpIndex() * kWarpSize - kFirstBookkeeper < kBookkeepers;
    }

    SHUNT_INLINE u32 groups() const {
        return S::kExpertMajor ? step.a.localExperts : step.ranks();
    }

    SHUNT_INLINE u32 columns() const {
        return S::kExpertMajor ? step.a.rankBuckets : 1;
    }

    // Arrivals are numbered from this rank's own on, so that ranks do not all read the same source at once.
    SHUNT_INLINE u32 sourceAt(u32 place) const {
        return min(place + step.rank(), place + step.rank() - step.ranks());
    }

    SHUNT_INLINE u32& sentThrough(u32 place, u32 column) const {
        return tally.words[Tally::kWords - 1 - place * columns() - column];
    }

    // In column 0, the tokens from the sources before a place in that order. In the others, the rows that the sources
    // below a rank send to each local expert.
    SHUNT_INLINE u32 sentBefore(u32 place, u32 column = 0) const {
        return place == 0 ? 0 : sentThrough(place - 1, column);
    }

    SHUNT_INLINE u32 sentBy(u32 source) const {
        const u32 place = min(source - step.rank(), source - step.rank() + step.ranks());
        return sentThrough(place, 0) - sentBefore(place);
    }

    SHUNT_INLINE u32 arrivals() const {
        return sentThrough(step.ranks() - 1, 0);
    }

    // The first arrival that the sender has not dealt with.
    SHUNT_INLINE u32 firstSent() const {
        return step.is(Mode::kDeliversOwn) ? uniform(sentThrough(0, 0)) : 0;
    }

    struct Origin {
        u32 source;
        u32 position; // among the tokens that it sends here
    };

    SHUNT_INLINE Origin originOf(u32 arrival) const {
        u32 low = 0, before = 0;
#pragma unroll 1
        for (u32 high = step.ranks(); high - low > 1;) {
            const u32 middle = (low + high) / 2;
            const u32 sent = sentThrough(middle - 1, 0);
            before = sent <= arrival ? sent : before;
            (sent <= arrival ? low : high) = middle;
        }
        return {sourceAt(low), arrival - before};
    }

    SHUNT_INLINE bool isDelivered(Mode ofSource) const {
        return step.says(ofSource, Mode::kDirect) && step.is(Mode::kOffersOutput);
    }

    // Whether a source's rows, or at least their scales, lie in its input or in staging, behind a signal.
    SHUNT_INLINE bool isToCopy(Mode ofSource) const {
        return !step.says(ofSource, Mode::kMarked) && (S::kScaled || !isDelivered(ofSource));
    }

    // Neighbouring lanes take the sources of a column, starting with the warps that are the first to be idle.
    SHUNT_INLINE u32 sumCounts() const {
        const u32 shift = step.a.scanShift;
        const u32 lanes = 1u << shift;
        const u32 lane = laneIndex() & (lanes - 1);
        u32 found = 0;
#pragma unroll 1
        for (u32 base = (2 * kWorkerWarps - 2 - warpIndex()) % kWorkerWarps * kWarpSize >> shift; base < columns();
             base += kWorkers >> shift) {
            const u32 column = base + (laneIndex() >> shift);
            u32 earlier = 0;
#pragma unroll 1
            for (u32 first = 0; first < step.ranks(); first += lanes) {
                const u32 place = first + lane;
                const bool present = column < columns() && place < step.ranks();
                u32 sum = present ? fetchCount(column == 0 ? sourceAt(place) : place, column, found) : 0;
#pragma unroll
                for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
                    const u32 lower = __shfl_up_sync(kWholeWarp, sum, distance);
                    if (lane >= distance) sum += lower;
                }
                if (present) sentThrough(place, column) = earlier + sum;
                earlier += __shfl_sync(kWholeWarp, sum, laneIndex() | (lanes - 1));
            }
        }
        return found;
    }

    // Column 0 also learns how the source's rows travel.
    SHUNT_INLINE u32 fetchCount(u32 source, u32 column, u32& found) const {
        const u32 first = S::kExpertMajor && step.a.sharesCounts ? step.rank() * columns() : 0;
        const u64* address = step.countsIn(step.routingFrom(source)) + first + column;
        const bool meets = column == 0 || step.isFar(source);
        Header header = meets ? step.peekHeader(source) : Header{};
        u64 count = loadRelaxed(address);
        bool sound = !meets || step.awaitHeader(source, header);
        if (step.isFar(source)) count = loadRelaxed(address); // only now that its signal has come
        sound = sound && step.awaitWords(source, address, count);
        if (column == 0) {
            const Mode mode = header.mode();
            const bool own = source == step.rank();
            const bool toCopy = isToCopy(mode) && !(own && step.is(Mode::kDeliversOwn));
            shared.modes[source] = mode.bits;
            found |= mode.bits | (toCopy ? kAnyToCopy : 0);
            found |= own ? 0 : step.says(mode, Mode::kWantsMarked) ? Summary::kAnyMarked : Summary::kAnySignalled;
        }
        found |= sound ? 0 : kFailed;
        return step.isAbsent(source) ? 0 : u32(count);
    }

    template <typename CountOf>
    SHUNT_INLINE void summarize(u32 arrivals, u32 ownArrivals, u32 sources, CountOf countOf) const {
        const Arguments& a = step.a;
        if (!isBookkeeper()) return;
        const u32 first = threadIdx.x - kFirstBookkeeper;
        if (blockIdx.x == gridDim.x - 1) { // which has the least to move
            const u32 traits =
                (sources & (Summary::kAnyMarked | Summary::kAnySignalled)) | (a.mode.bits & Mode::kWantsMarked);
            if (first == 0) *reinterpret_cast<uint4*>(a.kept.summary) = {arrivals, ownArrivals, a.batch, traits};
#pragma unroll 1
            for (u32 group = first; group < groups(); group += kBookkeepers) a.counts[group] = countOf(group);
#pragma unroll 1
            for (u32 source = first; S::kAnyFar && source < step.ranks(); source += kBookkeepers)
                a.kept.sourceCounts[source] = sentBy(source);
        }

        // Clear the ids past the counts.
        const u32 sourceEntries = S::kExpertMajor ? 0 : a.maxTokens * S::kTopK;
#pragma unroll 1
        for (u32 index = blockIdx.x * kBookkeepers + first; index < step.ranks() * sourceEntries;
             index += gridDim.x * kBookkeepers) {
            if (index % sourceEntries >= countOf(index / sourceEntries) * S::kTopK) a.labels.clear(index);
        }
        __syncwarp();
    }

    SHUNT_INLINE u32 slotFor(const Origin& origin, const TokenRecord& record) const {
        const u32 lower = S::kExpertMajor ? sentBefore(origin.source, 1 + record.localExpert()) : 0;
        return slotOf(step, origin.source, origin.position, record.localExpert(), lower + record.index());
    }

    // A worker takes one top-k entry of an arrival.
    SHUNT_INLINE bool keepRecords() const {
        const u32 first = firstSent(), end = arrivals();
        constexpr u32 kWarpTokens = kWarpSize / S::kLanesPerRow;
        bool sound = true;
#pragma unroll 1
        for (u32 arrival = first + warpFromLast() * kWarpTokens + laneIndex() / S::kLanesPerRow;
             arrival < end && E::k() < S::kTopK; arrival += gridWarps() * kWarpTokens) {
            const Origin origin = originOf(arrival);
            TokenRecord record;
            sound = fetchRecord(origin, record);
            if (!sound) break;
            const u32 slot = S::kExpertMajor && !record.isRouted<S>() ? 0 : slotFor(origin, record);
            keepArrival(step, record, arrival, origin.source, {shared.modes[origin.source]}, origin.position, slot);
            if (S::kExpertMajor && origin.source == step.rank() && record.isRouted<S>()) {
                step.a.kept.slots[record.token() * S::kTopK + E::k()] = slot;
            }
        }
        return allRejoin(sound);
    }

    // Holds the kernel open until the rows that peers write into the output have come.
    SHUNT_INLINE bool awaitDelivered() const {
        return allRejoin(step.holdsForAll(step.ranks(), [&](u32 source) {
            return !isDelivered({shared.modes[source]}) || step.awaitSignal(source, kRows);
        }));
    }

    // A warp takes a piece of a row, and its first lanes the token's top-k entries.
    SHUNT_INLINE bool takeMarkedRows() const {
        using Marked = Piece<S, S::kHasRoom && !S::kExpertMajor && !S::kScaled ? 6 : S::kScaled ? 3 : 4>;
        constexpr u32 kPieces = Marked::kPerRow;
#pragma unroll 1
        for (u32 item = firstSent() * kPieces + warpFromFirst(); item < arrivals() * kPieces; item += gridWarps()) {
            const Origin origin = originOf(item / kPieces);
            if (!uniform(shared.modes[origin.source] & Mode::kMarked)) continue;
            const u8* row = step.markedRow(step.a.marked.own, origin.source, origin.position);
            Marked piece(item % kPieces);
            piece.peek(row);
            TokenRecord record = {};
            if (S::kExpertMajor && !__all_sync(kWholeWarp, record.read(step, origin.source, origin.position))) {
                if (!allRejoin(fetchRecord(origin, record))) return false;
                piece.peek(row); // again, since the wait needs the registers
            }
            const Target target = targetOf(origin, record);
            if (!allRejoin(piece.take(step, origin.source, row))) return false;
            piece.template store<Reuse::kSoon>(step.a.cargo, target);
        }
        return true;
    }

    // The rank's own rows move while its peers' signals are on their way. For all workers, failed or not.
    SHUNT_INLINE bool copyOwnAndThenPeers(bool sound) const {
#pragma unroll 1
        for (u32 own = true;; own = false) {
            const u32 boundary = step.readsOwnInput() ? uniform(sentThrough(0, 0)) : firstSent();
            sound = sound && copyRows(own ? firstSent() : boundary, own ? boundary : arrivals());
            if (!own) return sound;
            if (anyWorker(!sound || !awaitStaged())) return false;
        }
    }

    SHUNT_INLINE bool awaitStaged() const {
        return step.holdsForAll(step.ranks(), [&](u32 source) {
            const bool unsent = source == step.rank() && (step.is(Mode::kDeliversOwn) || step.readsOwnInput());
            return unsent || !isToCopy({shared.modes[source]}) || step.awaitSignal(source, kRows);
        });
    }

    // From one arrival to another. A warp takes a run of pieces, so that it reads few records.
    SHUNT_INLINE bool copyRows(u32 firstArrival, u32 endArrival) const {
        using Wide = Piece<S, (S::kHasRoom ? 7 : 5) - (S::kScaled ? 2 : 0), true>;
        using Narrow = Piece<S, 1>;
        constexpr u32 kPieces = Wide::kPerRow;
        const u32 run = ceilDiv((endArrival - firstArrival) * kPieces, gridWarps());
        const u32 first = firstArrival * kPieces + warpFromFirst() * run;
        const u32 end = min(first + run, endArrival * kPieces);
#pragma unroll 1
        for (u32 item = first; item < end; item = (item / kPieces + 1) * kPieces) {
            // Find the row, and its slots.
            const Origin origin = originOf(item / kPieces);
            const Mode mode = {uniform(shared.modes[origin.source])};
            if (!isToCopy(mode)) continue;
            TokenRecord record = {};
            const bool byToken = step.says(mode, Mode::kPulled | Mode::kZeroCopy) || origin.source == step.rank();
            if ((S::kExpertMajor || byToken) && !allRejoin(fetchRecord(origin, record))) return false;
            const Source<S> from = locate(origin, mode, record);
            Target target = targetOf(origin, record);
            if (S::kScaled && isDelivered(mode)) target.row = nullptr;

            // Move this warp's part of it.
            const u32 begin = item % kPieces, stop = min(end - item + begin, kPieces);
            if (SHUNT_RARELY(__any_sync(kWholeWarp, (u64(from.row) | u64(target.row)) % S::kVectorBytes))) {
                copyPieces<Narrow>(from, target, begin * Narrow::kPerRow / kPieces, stop * Narrow::kPerRow / kPieces);
            } else if (step.says(mode, Mode::kPulled | Mode::kZeroCopy)) {
                copyPieces<Wide, Reuse::kSoon>(from, target, begin, stop); // other ranks read it too
            } else {
                copyPieces<Wide>(from, target, begin, stop);
            }
        }
        return true;
    }

    template <typename P, Reuse kRead = Reuse::kUnsaid>
    SHUNT_INLINE void copyPieces(const Source<S>& from, const Target& target, u32 first, u32 end) const {
#pragma unroll 1
        for (u32 index = first; index < end; ++index) {
            P piece(index);
            piece.template load<kRead>(from);
            piece.template store<Reuse::kNone>(step.a.cargo, target);
        }
    }

    SHUNT_INLINE bool fetchRecord(const Origin& origin, TokenRecord& record) const {
        return record.receive(step, origin.source, origin.position);
    }

    SHUNT_INLINE Target targetOf(const Origin& origin, const TokenRecord& record) const {
        const bool isRow = S::kExpertMajor ? laneIndex() < S::kTopK && record.isRouted<S>() : laneIndex() == 0;
        return isRow ? Target::ofSlot<S>(step.a.cargo, slotFor(origin, record)) : Target{};
    }

    SHUNT_INLINE Source<S> locate(const Origin& origin, Mode mode, const TokenRecord& record) const {
        const auto [source, position] = origin;
        if (source == step.rank() && step.readsOwnInput()) return Source<S>::ofToken(step.a.cargo, record.token());
        if (step.isFar(source)) return Source<S>::onWire(step.networkRow(step.routingFrom(source), position));
        if (step.says(mode, Mode::kZeroCopy)) {
            return Source<S>::lentBy(step, source, step.resolve(source, step.peekHeader(source).windowOffset()),
                                     record.token());
        }
        if (mode.has(Mode::kPulled)) return Source<S>::onWire(step.stagedRow(source, source, record.token()));
        auto row = Source<S>::onWire(step.stagedRow(step.rank(), source, position));
        if (S::kScaled && isDelivered(mode)) row.row = nullptr; // only its scales are staged
        return row;
    }

    SHUNT_INLINE void exchangeDone() const {
        syncWorkers();
        if (warpIndex() != 0) return;
        step.signalDone();
        if (blockIdx.x == 0 && step.is(Mode::kZeroCopy))
            step.signals.forEachPeer([&](u32 peer) { step.awaitSignal(peer, kDone); });
    }
};

} // namespace shunt::ll
