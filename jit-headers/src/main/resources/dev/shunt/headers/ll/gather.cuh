// The receiving half of low-latency dispatch: reads each listed row once and writes it to every slot that wants it.
#pragma once

#include "ll/publish.cuh"

namespace shunt::ll {

template <typename S>
struct Gatherer {
    using E = Entry<S>;
    const Step& step;
    Numbering<S>& tally;
    ScatterFor<S>& scatter;
    const Span<S>& ownList;
    Passages& passages;

    SHUNT_INLINE void run() const {
        if (!step.await(kReady)) return receiveNothing();
        prefetchOwnList();
        tally.fetchSources(step);
        bool borrows = false;
        bool misaligned = !S::isAligned(step.a.cargo.input) || !S::isAligned(step.a.cargo.output);
        const bool inStep = step.readNotes([&](u32 source, u64 note) {
            passages.keep(source, note);
            if (S::kAnyFar || source == step.rank() || !isLent(note)) return;
            borrows = true;
            misaligned |= !S::isAligned(step.resolve(source, note));
        });
        if (!inStep) return receiveNothing();
        tally.sumSources(step);
        const Arrivals arrivals = {uniform(tally.sentBefore(step, step.ranks())),
                                   uniform(tally.sentBefore(step, step.rank())),
                                   uniform(tally.sentBy(step, step.rank()))};

        // The rank's own rows go first: the peers' are still on their way.
#pragma unroll 1
        for (u32 staged = step.isSplit(); staged < 2; ++staged) {
            const Walk walk = staged ? walkOfStaged(arrivals) : walkOfOwn(arrivals);
            // Far peers reuse their mailboxes on the word of this rank's next signal, so their rows must have come.
            const bool needsRows = walk.span.rows() != 0 || (S::kAnyFar && blockIdx.x == 0);
            if (staged && needsRows && !step.await(kRows)) return receiveNothing();
#pragma unroll 1
            for (u32 row = walk.span.first; row < walk.span.end; row += S::kTileRows) {
                const auto tile = walk.span.tileAt(row);
                if (row != walk.span.first) syncWorkers();
                if (E::warpIsIn(tile)) {
                    const u32 index = walk.offset + (row + min(E::row(), tile.rows() - 1)) * walk.stride;
                    describe(tile, staged ? arrivals.ofStaged(step.isSplit(), index) : index);
                }
                scatter.template run<Reuse::kSoon, Reuse::kNone>(tile, !anyWorker(misaligned), step.a.cargo);
            }
        }

        if constexpr (S::kAnyFar) keepSourceCounts();
        if constexpr (!S::kExpertMajor) clearIdsPastCounts();
        writeCounts(arrivals, [&](u32 group) {
            return S::kExpertMajor ? tally.sentBefore(step, step.ranks(), 1 + group) : tally.sentBy(step, group);
        });
        if constexpr (!S::kAnyFar) step.settle(borrows);
    }

    // After a failure the counts are zero, so that the caller's kernels have nothing to do.
    SHUNT_INLINE void receiveNothing() const {
        writeCounts({}, [](u32) { return 0; });
    }

private:
    // A block's arrivals: those numbered `offset + row * stride`, for each row of the span.
    struct Walk {
        Span<S> span;
        u32 offset;
        u32 stride;
    };

    SHUNT_INLINE void prefetchOwnList() const {
        if (step.isSplit() || E::row() >= ownList.rows() || E::k() >= S::kTopK) return;
        u8* list = step.staged(step.rank(), step.rank() * step.a.staging.listStride);
        prefetch(step.listings(list) + ownList.first + E::row());
        prefetch(step.choices(list) + (ownList.first + E::row()) * S::kTopK + E::k());
    }

    SHUNT_INLINE Walk walkOfOwn(const Arrivals& arrivals) const {
        return {
            {uniform(ownList.first), uniform(ownList.end), ownList.headBytes, ownList.tailBytes}, arrivals.ownFirst, 1};
    }

    // Blocks take rows in turn. Every reader of a row then comes to it at about the same time, while it is in L2.
    SHUNT_INLINE Walk walkOfStaged(const Arrivals& arrivals) const {
        const u32 rows = arrivals.staged(step.isSplit());
        if (rows < 2 * gridDim.x) {
            const auto span = Span<S>::ofBlock(rows);
            return {{0, span.rows(), span.headBytes, span.tailBytes}, span.first, 1};
        }
        return {{0, ceilDiv(rows - blockIdx.x, gridDim.x), 0, 0}, blockIdx.x, gridDim.x};
    }

    SHUNT_INLINE void describe(const Span<S>& tile, u32 arrival) const {
        const Arguments& a = step.a;
        const bool present = E::isIn(tile);
        const u32 source = tally.sourceOf(step, arrival);
        const u32 position = arrival - tally.sentBefore(step, source);
        const u32 listed = source * a.maxTokens + position;
        u8* list = step.listFrom(source);
        const Listing listing = step.listings(list)[position];
        const Choice choice = step.choices(list)[position * S::kTopK + min(E::k(), S::kTopK - 1)];
        const bool chosen = present && (listing.choices >> E::k() & 1);

        int slot = -1;
        if (S::kExpertMajor && chosen) {
            slot = choice.localExpert() * step.ranks() * a.maxTokens +
                   tally.sentBefore(step, source, 1 + choice.localExpert()) + choice.index();
        } else if (chosen && E::countEarlier(listing.choices) == 0) {
            slot = listed;
        }
        scatter.describe(present, locate(source, list, position, listing),
                         slot < 0 ? Destination<S>{} : Destination<S>::ofSlot(a.cargo, a.cargo.output, slot));

        // Keep what combine will need.
        if (!present || E::row() < tile.firstOwnedIndex()) return;
        a.kept.outputs[arrival * S::kTopK + E::k()] = {slot, S::kExpertMajor ? choice.weight : 1.0f};
        if (E::k() == 0) {
            a.kept.homes[arrival] = {step.isFar(source) ? position : listing.token(), u16(source),
                                     u16(listing.share())};
        }
        if (chosen && source == step.rank()) a.kept.ownSlots[listing.token() * S::kTopK + E::k()] = slot;
        if constexpr (!S::kExpertMajor) {
            const u32 index = listed * S::kTopK + E::k();
            chosen ? a.labels.write(index, choice.localExpert(), choice.weight) : a.labels.clear(index);
        }
    }

    SHUNT_INLINE Source<S> locate(u32 source, u8* list, u32 position, const Listing& listing) const {
        const bool own = source == step.rank();
        if (step.isFar(source)) return Source<S>::onWire(step.farRows(list) + u64(position) * S::kWireBytes);
        if (!S::kAnyFar && !own && !passages.says(source, kStaged)) {
            return Source<S>::lentBy(step, source, step.resolve(source, step.signals.noteOf(source)), listing.token());
        }
        // Of an own row's two copies, the outbox's is the one still in L2. This block wrote its part of it.
        if (own && !step.isSplit() && !(listing.shareAndToken & Listing::kInOutbox)) {
            return Source<S>::ofToken(step.a.cargo, listing.token());
        }
        const bool pushed = passages.says(source, kPushed);
        return Source<S>::onWire(step.stagedRows(pushed ? step.rank() : source, source) +
                                 u64(pushed ? position : listing.token()) * S::kWireBytes);
    }

    SHUNT_INLINE void keepSourceCounts() const {
#pragma unroll 1
        for (u32 source = threadIdx.x; blockIdx.x == 0 && source < step.ranks(); source += kWorkers) {
            step.a.kept.sourceCounts[source] = tally.sentBy(step, source);
        }
    }

    SHUNT_INLINE void clearIdsPastCounts() const {
        const u32 sourceEntries = step.a.maxTokens * S::kTopK;
        const u32 entries = step.ranks() * sourceEntries;
#pragma unroll 1
        for (u32 index = blockIdx.x * kWorkers + threadIdx.x; index < entries; index += gridDim.x * kWorkers) {
            if (index % sourceEntries >= tally.sentBy(step, index / sourceEntries) * S::kTopK)
                step.a.labels.clear(index);
        }
    }

    // By the last block, which has the least to move.
    template <typename Count>
    SHUNT_INLINE void writeCounts(const Arrivals& arrivals, Count countOf) const {
        if (blockIdx.x != gridDim.x - 1 || threadIdx.x >= kWorkers) return;
        const u32 groups = S::kExpertMajor ? step.a.localExperts : step.ranks();
#pragma unroll 1
        for (u32 group = threadIdx.x; group < groups; group += kWorkers) step.a.counts[group] = countOf(group);
        if (threadIdx.x == 0) *step.a.kept.arrivals = arrivals;
    }
};

} // namespace shunt::ll
