// What a receiver learns from its sources' headers and counts: how their rows travel, and how its arrivals are
// numbered.
#pragma once

#include "ll/step.cuh"

namespace shunt::ll {

// Of an arrival.
struct Origin {
    u32 source;
    u32 position; // among the tokens that it sends here
};

template <typename S>
struct Sources {
    // What workers find out, beside the bits of modes and of `Summary`.
    enum : u32 { kFailed = 1 << 16, kAnyToCopy = 1 << 17 };

    struct Shared {
        BlockUnion found;
        u8 modes[kMaxRanks];
    };

    const Step<S>& step;
    Histogram& histogram; // its last words take the sources' counts; see `sentBefore`
    Shared& shared;

    // For all workers. Those that have finished sending go ahead, if the histogram has room. Returns `found()`.
    SHUNT_INLINE u32 learn() const {
        const Buckets& buckets = step.a.buckets;
        if (SHUNT_RARELY((3 + buckets.chunkWords) * buckets.count > Histogram::kWords)) syncWorkers();
        return shared.found.of(sumCounts());
    }

    // The union of the sources' modes and of the bits above.
    SHUNT_INLINE u32 found() const { return shared.found.last(); }

    SHUNT_INLINE Mode modeOf(u32 source) const { return {shared.modes[source]}; }

    SHUNT_INLINE u32 ownArrivals() const { return sentThrough(0, 0); }

    // In column 0, the tokens from the sources before a place in that order. In the others, the rows that the sources
    // below a rank send to each local expert.
    SHUNT_INLINE u32 sentBefore(u32 windowOffset, u32 column = 0) const {
        return windowOffset == 0 ? 0 : sentThrough(windowOffset - 1, column);
    }

    SHUNT_INLINE u32 sentBy(u32 source) const {
        const u32 windowOffset = min(source - step.rank(), source - step.rank() + step.ranks());
        return sentThrough(windowOffset, 0) - sentBefore(windowOffset);
    }

    SHUNT_INLINE u32 arrivals() const { return sentThrough(step.ranks() - 1, 0); }

    // The first arrival that the sender has not dealt with.
    SHUNT_INLINE u32 firstSent() const { return step.is(Mode::kDeliversOwn) ? uniform(sentThrough(0, 0)) : 0; }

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

private:
    SHUNT_INLINE u32 columns() const {
        return S::kExpertMajor ? step.a.rankBuckets : 1;
    }

    // Arrivals are numbered from this rank's own on, so that ranks do not all read the same source at once.
    SHUNT_INLINE u32 sourceAt(u32 windowOffset) const {
        return min(windowOffset + step.rank(), windowOffset + step.rank() - step.ranks());
    }

    SHUNT_INLINE u32& sentThrough(u32 windowOffset, u32 column) const {
        return histogram.words[Histogram::kWords - 1 - windowOffset * columns() - column];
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
                const u32 windowOffset = first + lane;
                const bool present = column < columns() && windowOffset < step.ranks();
                u32 sum = present ? fetchCount(column == 0 ? sourceAt(windowOffset) : windowOffset, column, found) : 0;
#pragma unroll
                for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
                    const u32 lower = __shfl_up_sync(kWholeWarp, sum, distance);
                    if (lane >= distance) sum += lower;
                }
                if (present) sentThrough(windowOffset, column) = earlier + sum;
                earlier += __shfl_sync(kWholeWarp, sum, laneIndex() | (lanes - 1));
            }
        }
        return found;
    }

    // Column 0 also learns how the source's rows travel.
    SHUNT_INLINE u32 fetchCount(u32 source, u32 column, u32& found) const {
        const u32 first = S::kExpertMajor && step.a.sharesCounts ? step.rank() * columns() : 0;
        const u64* address = step.countsIn(step.ownRouting(source)) + first + column;
        const bool meets = column == 0;
        Header header = meets ? step.peekHeader(source) : Header{};
        u64 count = loadRelaxed(address);
        bool sound = !meets || step.awaitHeader(source, header);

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
};

} // namespace shunt::ll
