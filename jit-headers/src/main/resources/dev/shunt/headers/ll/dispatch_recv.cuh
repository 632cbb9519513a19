// The receiving half of low-latency dispatch. A token's slot is its number at its source plus the counts of the lower
// sources. Each row that its source has not delivered is read once, and written to every slot that wants it.
// The host half is HostReceiver.java.
#pragma once

#include "ll/piece.cuh"
#include "ll/records.cuh"
#include "ll/sources.cuh"

namespace shunt::ll {

template <typename S>
struct Receiver {
    using E = Entry<S>;
    using Record = TokenRecord<S>;

    const Step<S>& step;
    const Sources<S> sources;

    // False for a warp that has met a failure.
    SHUNT_INLINE bool run() const {
        // Learn what each source sends, and how.
        const u32 found = sources.learn();
        if (found & sources.kFailed) return false;

        // Read the records, and move the rows.
        bool sound = keepRecords();
        summarize(sources.arrivals(), sources.ownArrivals(), found, [&](u32 group) {
            return S::kExpertMajor ? sources.sentBefore(step.ranks(), 1 + group) : sources.sentBy(step.senderAt(group));
        });
        if (!S::kScaled && blockIdx.x == 0 && step.says({found}, Mode::kDirect)) sound = sound && awaitDelivered();
        if constexpr (S::kMarks) {
            if (found & Mode::kMarked) sound = sound && takeMarkedRows();
        }
        if (sources.found() & sources.kAnyToCopy) sound = copyOwnAndThenPeers(sound);
        if (SHUNT_RARELY(step.says({sources.found()}, Mode::kZeroCopy))) exchangeDone();
        return sound;
    }

    // With no peer, the sender delivers every row, and its counts are the output's.
    SHUNT_INLINE void runAlone() const {
        if (!isBookkeeper()) return;
        const u32 arrivals = sources.histogram.total(step.a.buckets, 0);
        summarize(arrivals, arrivals, 0, [&](u32 group) {
            return S::kExpertMajor ? sources.histogram.total(step.a.buckets, 1 + group) : arrivals;
        });
    }

    // For any warp.
    SHUNT_INLINE void countNothing() const {
#pragma unroll 1
        for (u32 group = laneIndex(); group < counts(); group += kWarpSize) step.a.counts[group] = 0;
    }

private:
    // The middle warps write what follows from the counts alone.
    static constexpr u32 kFirstBookkeeper = 6 * kWarpSize;
    static constexpr u32 kBookkeepers = 8 * kWarpSize;

    static SHUNT_INLINE bool isBookkeeper() {
        return warpIndex() * kWarpSize - kFirstBookkeeper < kBookkeepers;
    }

    // How many the caller wants.
    SHUNT_INLINE u32 counts() const {
        return step.a.counts != nullptr ? step.a.groups : 0;
    }

    template <typename CountOf>
    SHUNT_INLINE void summarize(u32 arrivals, u32 ownArrivals, u32 found, CountOf countOf) const {
        const Arguments& a = step.a;
        if (!isBookkeeper()) return;
        const u32 first = threadIdx.x - kFirstBookkeeper;
        if (blockIdx.x == gridDim.x - 1) { // which has the least to move
            const u32 traits =
                (found & (Summary::kAnyMarked | Summary::kAnySignalled)) | (a.mode.bits & Mode::kWantsMarked);
            if (first == 0) *reinterpret_cast<uint4*>(a.kept.summary) = {arrivals, ownArrivals, a.batch, traits};
#pragma unroll 1
            for (u32 group = first; group < counts(); group += kBookkeepers) a.counts[group] = countOf(group);
#pragma unroll 1
            for (u32 source = first; S::kMultiNode && source < step.ranks(); source += kBookkeepers)
                a.kept.sourceCounts[source] = sources.sentBy(source);
        }

        // Clear the ids past the counts.
        const u32 sourceEntries = S::kExpertMajor ? 0 : a.maxTokens * S::kTopK;
#pragma unroll 1
        for (u32 index = blockIdx.x * kBookkeepers + first; index < a.groups * sourceEntries;
             index += gridDim.x * kBookkeepers) {
            if (index % sourceEntries >= countOf(index / sourceEntries) * S::kTopK) a.receivedTopK.clear(index);
        }
        __syncwarp();
    }

    SHUNT_INLINE u32 slotFor(const Origin& origin, const Record& record) const {
        const u32 lower = S::kExpertMajor ? sources.sentBefore(origin.source, 1 + record.localExpert()) : 0;
        return slotOf(step, origin.source, origin.position, record.localExpert(), lower + record.index());
    }

    // A worker takes one top-k entry of an arrival.
    SHUNT_INLINE bool keepRecords() const {
        const u32 first = sources.firstSent(), end = E::hasTeam() ? sources.arrivals() : 0;

        bool sound = true;
#pragma unroll 1
        for (u32 arrival = first + Teams<S>::fromLast() * E::kTeamRows + E::laneInTeam() / S::kLanesPerRow;
             arrival < end && E::k() < S::kTopK; arrival += Teams<S>::inGrid() * E::kTeamRows) {
            const Origin origin = sources.originOf(arrival);
            Record record;
            sound = fetchRecord(origin, record);
            if (!sound) break;
            const u32 slot = S::kExpertMajor && !record.isRouted() ? 0 : slotFor(origin, record);
            keepArrival(step, record, arrival, origin.source, sources.modeOf(origin.source), origin.position, slot);
            if (S::kExpertMajor && origin.source == step.rank() && record.isRouted()) {
                step.a.kept.slots[record.token() * S::kTopK + E::k()] = slot;
            }
        }
        return allRejoin(sound);
    }

    // Holds the kernel open until the rows that peers write into the output have come.
    SHUNT_INLINE bool awaitDelivered() const {
        return allRejoin(step.holdsForAll(step.ranks(), [&](u32 source) {
            return !sources.isDelivered(sources.modeOf(source)) || step.awaitSignal(source, kRows);
        }));
    }

    // A warp takes a piece of a row, and its first lanes the token's top-k entries.
    SHUNT_INLINE bool takeMarkedRows() const {
        using Marked = Piece<S, usefulVectors<S>(S::kScaled ? 3 : S::kHasRoom && !S::kExpertMajor ? 6 : 4)>;
        constexpr u32 kPieces = Marked::kPerRow;
#pragma unroll 1
        for (u32 item = sources.firstSent() * kPieces + warpFromFirst(); item < sources.arrivals() * kPieces;
             item += gridWarps()) {
            const Origin origin = sources.originOf(item / kPieces);
            if (!uniform(sources.modeOf(origin.source).bits & Mode::kMarked)) continue;
            const u8* row = step.markedRow(step.a.marked.own, origin.source, origin.position);
            Marked piece(item % kPieces);
            piece.peek(row);
            Record record = {};
            if (S::kExpertMajor && !__all_sync(kWholeWarp, record.read(step, origin.source, origin.position))) {
                if (!allRejoin(fetchRecord(origin, record))) return false;
                piece.peek(row); // again, since the wait needs the registers
            }
            const Target target = targetOf(origin, record);
            if (!allRejoin(piece.take(step, origin.source, row))) return false;
            piece.template store<Reuse::kSoon>(step.a.tensors, target);
        }
        return true;
    }

    // The rank's own rows move while its peers' signals are on their way. For all workers, failed or not.
    SHUNT_INLINE bool copyOwnAndThenPeers(bool sound) const {
#pragma unroll 1
        for (u32 own = true;; own = false) {
            const u32 boundary = step.readsOwnInput() ? uniform(sources.ownArrivals()) : sources.firstSent();
            sound = sound && copyRows(own ? sources.firstSent() : boundary, own ? boundary : sources.arrivals());
            if (!own) return sound;
            if (anyWorker(!sound || !awaitStaged())) return false;
        }
    }

    SHUNT_INLINE bool awaitStaged() const {
        return step.holdsForAll(step.ranks(), [&](u32 source) {
            const bool unsent = source == step.rank() && (step.is(Mode::kDeliversOwn) || step.readsOwnInput());
            return unsent || !sources.isToCopy(sources.modeOf(source)) || step.awaitSignal(source, kRows);
        });
    }

    // From one arrival to another. A team takes a run of pieces, so that it reads few records.
    SHUNT_INLINE bool copyRows(u32 firstArrival, u32 endArrival) const {
        using Wide = Piece<S, usefulVectors<S>((S::kHasRoom ? 7 : 4) - (S::kScaled ? 2 : 0)), true>;
        using Narrow = Piece<S, 1>;
        constexpr u32 kPieces = Wide::kPerRow;
        if (!E::hasTeam()) return true;
        const u32 run = ceilDiv((endArrival - firstArrival) * kPieces, Teams<S>::inGrid());
        const u32 first = firstArrival * kPieces + Teams<S>::fromFirst() * run;
        const u32 end = min(first + run, endArrival * kPieces);
#pragma unroll 1
        for (u32 item = first; item < end; item = (item / kPieces + 1) * kPieces) {
            // Find the row, and its slots.
            const Origin origin = sources.originOf(item / kPieces);
            const Mode mode = {uniform(sources.modeOf(origin.source).bits)};
            if (!sources.isToCopy(mode)) continue;
            Record record = {};
            const bool byToken = step.says(mode, Mode::kPulled | Mode::kZeroCopy) || origin.source == step.rank();
            if ((S::kExpertMajor || byToken) && !allRejoin(fetchRecord(origin, record))) return false;
            const Source<S> from = locate(origin, mode, record);
            const Target target = targetOf(origin, record);
            if constexpr (S::kScaled) {
                if (sources.isDelivered(mode)) {
                    if (item % kPieces == 0) copyScales(step.a.tensors, from, target);
                    continue;
                }
            }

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
            piece.template load<kRead>(step.a.tensors, from);
            piece.template store<Reuse::kNone>(step.a.tensors, target);
        }
    }

    SHUNT_INLINE bool fetchRecord(const Origin& origin, Record& record) const {
        return record.receive(step, origin.source, origin.position);
    }

    SHUNT_INLINE Target targetOf(const Origin& origin, const Record& record) const {
        const bool isRow = S::kExpertMajor ? E::laneInTeam() < S::kTopK && record.isRouted() : E::laneInTeam() == 0;
        return isRow ? Target::ofSlot<S>(step.a.tensors, slotFor(origin, record)) : Target{};
    }

    SHUNT_INLINE Source<S> locate(const Origin& origin, Mode mode, const Record& record) const {
        const auto [source, position] = origin;
        if (source == step.rank() && step.readsOwnInput()) return Source<S>::ofToken(step.a.tensors, record.token());
        if (step.isInternode(source)) return Source<S>::onWire(step.networkRow(step.routingFrom(source), position));
        if (step.says(mode, Mode::kZeroCopy)) {
            return Source<S>::ofPeerInput(step, source, step.resolve(source, step.peekHeader(source).windowOffset()),
                                          record.token());
        }
        if (mode.has(Mode::kPulled)) return Source<S>::onWire(step.stagedRow(source, source, record.token()));
        return Source<S>::onWire(step.stagedRow(step.rank(), source, position));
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
