// The receiving half of low-latency dispatch. A token's slot is its number at its source plus the counts of the lower
// sources. Each row that its source has not delivered is read once, and written to every slot that wants it.
// The host half is HostReceiver.java.
#pragma once

#include "ll/marked_scatter.cuh"
#include "ll/records.cuh"

namespace shunt::ll {

template <typename S>
struct Receiver {
    using E = Entry<S>;

    struct Shared {
        MarkedScatter<S> marked;
        BlockUnion ofSources;
        BlockUnion ofTile;
        u8 modes[kMaxRanks];
    };

    const Step<S>& step;
    Tally& tally; // which the sender has finished with; see `sentBefore`
    ScatterFor<S>& scatter;
    Shared& shared;

    // False for all workers on failure.
    SHUNT_INLINE bool run() const {
        // Learn what each source sends, and how.
        const u32 sources = shared.ofSources.of(sumCounts());
        if (sources & kFailed) return false;
        const u32 arrivals = sentBefore(step.ranks());
        summarize(arrivals, sentBefore(1), sources,
                  [&](u32 group) { return S::kExpertMajor ? sentBefore(step.ranks(), 1 + group) : sentBy(group); });

        // Read the records of this block's part of the arrivals, and move their rows.
        const u32 delivered = step.is(Mode::kDeliversOwn) ? sentBefore(1) : 0;
        const auto span = Span<S>::ofBlock(uniform(arrivals - delivered));
        bool sound = true;
#pragma unroll 1
        for (u32 row = span.first; row < span.end; row += S::kTileRows) {
            if (row != span.first && anyWorker(!sound)) return false;
            const auto tile = span.tileAt(row);
            const u32 rows = shared.ofTile.of(E::warpIsIn(tile) ? describe(tile, delivered + row + E::row()) : 0);
            if (rows & kFailed) return false;
            if (rows & kAnyPlain) {
                const bool aligned = !(rows & kMisaligned) && S::isAligned(step.a.cargo.output);
                scatter.template run<Reuse::kSoon, Reuse::kNone>(tile, aligned, step.a.cargo);
            }
            if constexpr (S::kMarks) {
                if (rows & Mode::kMarked) sound = shared.marked.run(step, scatter, tile);
            }
        }

        // Hold the kernel open until the rows that peers write have come, and they have read this rank's.
        if (blockIdx.x == 0 && step.says({sources}, Mode::kDirect)) {
            sound &= step.holdsForAll(step.ranks(), [&](u32 source) {
                return !isDelivered({shared.modes[source]}) || step.signals.await(source, kRows);
            });
        }
        if (anyWorker(!sound)) return false;
        if (step.says({sources}, Mode::kZeroCopy) && warpIndex() == 0) {
            step.signalDone();
            if (blockIdx.x == 0 && step.is(Mode::kZeroCopy)) {
                step.signals.forEachPeer([&](u32 peer) { step.signals.await(peer, kDone); });
            }
        }
        return true;
    }

    // With no peer, the sender has delivered every row, and its counts are the output's.
    SHUNT_INLINE void runAlone() const {
        const u32 arrivals = tally.total(step.a.buckets, 0);
        summarize(arrivals, arrivals, 0,
                  [&](u32 group) { return S::kExpertMajor ? tally.total(step.a.buckets, 1 + group) : arrivals; });
    }

    SHUNT_INLINE void countNothing() const {
#pragma unroll 1
        for (u32 group = threadIdx.x; group < groups(); group += kWorkers) step.a.counts[group] = 0;
    }

private:
    // What workers find out, beside the bits of modes and of `Summary`.
    enum : u32 { kFailed = 1 << 16, kAnyPlain = 1 << 17, kMisaligned = 1 << 18 };

    // Arrivals are numbered from this rank's own on, so that ranks do not all read the same source at once.
    SHUNT_INLINE u32 sourceAt(u32 place) const {
        return place + step.rank() - (place + step.rank() >= step.ranks() ? step.ranks() : 0);
    }

    SHUNT_INLINE u32 groups() const {
        return S::kExpertMajor ? step.a.localExperts : step.ranks();
    }

    SHUNT_INLINE u32 columns() const {
        return S::kExpertMajor ? step.a.rankBuckets : 1;
    }

    // In column 0, the tokens from the sources before a place in that order. In the others, the rows that the sources
    // below a rank send to each local expert.
    SHUNT_INLINE u32 sentBefore(u32 place, u32 column = 0) const {
        return place == 0 ? 0 : tally.words[(place - 1) * columns() + column];
    }

    SHUNT_INLINE u32 sentBy(u32 source) const {
        const u32 place = source - step.rank() + (source < step.rank() ? step.ranks() : 0);
        return sentBefore(place + 1) - sentBefore(place);
    }

    SHUNT_INLINE u32 placeOf(u32 arrival) const {
        u32 low = 0;
#pragma unroll 1
        for (u32 high = step.ranks(); high - low > 1;) {
            const u32 middle = (low + high) / 2;
            (sentBefore(middle) <= arrival ? low : high) = middle;
        }
        return low;
    }

    SHUNT_INLINE bool isDelivered(Mode ofSource) const {
        return step.says(ofSource, Mode::kDirect) && step.is(Mode::kOffersOutput);
    }

    // Neighbouring lanes take the sources of a column, starting with the last warps, which are the first to be idle.
    SHUNT_INLINE u32 sumCounts() const {
        const u32 shift = step.a.scanShift;
        const u32 lanes = 1u << shift;
        const u32 lane = laneIndex() & (lanes - 1);
        u32 found = 0;
#pragma unroll 1
        for (u32 base = (kWorkerWarps - 1 - warpIndex()) * kWarpSize >> shift; base < columns();
             base += kWorkers >> shift) {
            const u32 column = base + (laneIndex() >> shift);
            u32 earlier = 0;
#pragma unroll 1
            for (u32 first = 0; first < step.ranks(); first += lanes) {
                const u32 place = first + lane;
                const bool present = column < columns() && place < step.ranks();
                u32 sum = present ? fetchCount(column == 0 ? sourceAt(place) : place, column, found) : 0;
#pragma unroll 1
                for (u32 distance = 1; distance < lanes; distance *= 2) {
                    const u32 lower = __shfl_up_sync(kWholeWarp, sum, distance);
                    if (lane >= distance) sum += lower;
                }
                if (present) tally.words[place * columns() + column] = earlier + sum;
                earlier += __shfl_sync(kWholeWarp, sum, laneIndex() | (lanes - 1));
            }
        }
        return found;
    }

    SHUNT_INLINE u32 fetchCount(u32 source, u32 column, u32& found) const {
        const u32 first = S::kExpertMajor && step.a.sharesCounts ? step.rank() * columns() : 0;
        const u64* address = step.countsIn(step.routingFrom(source)) + first + column;
        const bool meets = column == 0 || step.isFar(source);
        Header header = meets ? step.peekHeader(source) : Header{};
        u64 count = loadRelaxed(address);
        bool sound = !meets || step.awaitHeader(source, header);
        if (step.isFar(source)) count = loadRelaxed(address); // only now that its signal has come
        sound = sound && step.awaitWords(source, address, count);
        found |= sound ? 0 : kFailed;
        if (column == 0) {
            const bool marked = step.says(header.mode(), Mode::kWantsMarked);
            shared.modes[source] = header.mode().bits;
            found |= header.mode().bits;
            found |= source == step.rank() ? 0 : marked ? Summary::kAnyMarked : Summary::kAnySignalled;
        }
        return step.isAbsent(source) ? 0 : u32(count);
    }

    // Writes all that follows from the counts alone. The last block does most of it, since it has the least to move.
    template <typename CountOf>
    SHUNT_INLINE void summarize(u32 arrivals, u32 ownArrivals, u32 sources, CountOf countOf) const {
        const Arguments& a = step.a;
        if (warpIndex() == 0) return; // which has records to read
        if constexpr (!S::kExpertMajor) clearIdsPast(countOf);
        if (blockIdx.x != gridDim.x - 1) return;
        if (threadIdx.x == kWarpSize) {
            const u32 traits =
                (sources & (Summary::kAnyMarked | Summary::kAnySignalled)) | (a.mode.bits & Mode::kWantsMarked);
            *reinterpret_cast<uint4*>(a.kept.summary) = {arrivals, ownArrivals, a.batch, traits};
        }
#pragma unroll 1
        for (u32 group = threadIdx.x - kWarpSize; group < groups(); group += kOthers) a.counts[group] = countOf(group);
#pragma unroll 1
        for (u32 source = threadIdx.x - kWarpSize; S::kAnyFar && source < step.ranks(); source += kOthers) {
            a.kept.sourceCounts[source] = sentBy(source);
        }
        __syncwarp();
    }

    static constexpr u32 kOthers = kWorkers - kWarpSize;

    template <typename CountOf>
    SHUNT_INLINE void clearIdsPast(CountOf countOf) const {
        const u32 sourceEntries = step.a.maxTokens * S::kTopK;
#pragma unroll 1
        for (u32 index = blockIdx.x * kOthers + threadIdx.x - kWarpSize; index < step.ranks() * sourceEntries;
             index += gridDim.x * kOthers) {
            if (index % sourceEntries >= countOf(index / sourceEntries) * S::kTopK) step.a.labels.clear(index);
        }
        __syncwarp();
    }

    // Returns what this worker has found out about the tile.
    SHUNT_INLINE u32 describe(const Span<S>& tile, u32 arrival) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 place = placeOf(present ? arrival : 0);
        const u32 source = sourceAt(place);
        const u32 position = arrival - sentBefore(place);
        const Mode mode = {shared.modes[source]};

        // Find the entry's slot.
        TokenRecord record = {};
        bool sound = !present || record.receive(step, source, position);
        const bool routed = sound && record.isRouted<S>();
        const u32 lower = S::kExpertMajor && routed ? sentBefore(source, 1 + record.localExpert()) : 0;
        const u32 slot = slotOf(step, record, source, position, lower);
        if (sound && present && E::row() >= tile.firstOwnedIndex()) {
            keepArrival(step, record, arrival, source, mode, position, slot);
            if (S::kExpertMajor && routed && source == step.rank()) {
                a.kept.slots[record.token() * S::kTopK + E::k()] = slot;
            }
        }

        // Find the row, once its signal has come if it has one.
        const bool marked = present && step.says(mode, Mode::kMarked);
        const bool plain = present && !marked && (S::kScaled || !isDelivered(mode));
        Source<S> from = {};
        if (plain && E::k() == 0) {
            sound = sound && step.signals.await(source, kRows);
            if (sound) from = locate(source, mode, record.token(), position);
        }
        __syncwarp();
        const bool wanted = (marked || plain) && routed && (S::kExpertMajor || record.leads<S>());
        scatter.describe(present, from,
                         wanted ? Destination<S>::ofSlot(a.cargo, a.cargo.output, slot) : Destination<S>{});
        if constexpr (S::kMarks) {
            shared.marked.describe(present, marked ? step.markedRow(a.marked.own, source, position) : nullptr, source);
        }
        return (sound ? 0 : kFailed) | (marked ? Mode::kMarked : 0) | (plain ? kAnyPlain : 0) |
               (step.says(mode, Mode::kZeroCopy) && !S::isAligned(from.row) ? kMisaligned : 0);
    }

    SHUNT_INLINE Source<S> locate(u32 source, Mode mode, u32 token, u32 position) const {
        if (step.isFar(source)) return Source<S>::onWire(step.networkRow(step.routingFrom(source), position));
        if (step.says(mode, Mode::kZeroCopy)) {
            const u8* tokens = step.resolve(source, step.peekHeader(source).windowOffset());
            return Source<S>::lentBy(step, source, tokens, token);
        }
        const bool pulled = mode.has(Mode::kPulled);
        auto row = Source<S>::onWire(step.stagedRow(pulled ? source : step.rank(), source, pulled ? token : position));
        if (isDelivered(mode)) row.row = nullptr; // only its scales are staged
        return row;
    }
};

} // namespace shunt::ll
