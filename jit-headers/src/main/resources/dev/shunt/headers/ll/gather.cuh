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
    const Span<S>& ownTokens;
    Passages& passages;

    SHUNT_INLINE void run(const OwnEntry& own) const {
        bool borrows = false;
        bool misaligned = !S::isAligned(step.a.cargo.input) || !S::isAligned(step.a.cargo.output);
        const bool inStep = tally.fetchSources(step, [&](u32 source, u64 note) {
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
        if (!step.isSplit()) deliverOwn(own, arrivals.ownFirst, misaligned);
        // Far peers reuse their mailboxes on the word of this rank's next signal, so their rows must have come.
        const bool anyToAwait = arrivals.staged(step.isSplit()) != 0 || S::kAnyFar;
        if (anyToAwait && !deliverStaged(arrivals, misaligned)) return receiveNothing();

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
    // A token that has come, its position in its source's list, and its number among all that have.
    struct Arrival {
        u32 source;
        u32 token;
        u32 position;
        u32 number;
    };

    // A block's arrivals: those numbered `offset + row * stride`, for each row of the span.
    struct Walk {
        Span<S> span;
        u32 offset;
        u32 stride;
    };

    SHUNT_INLINE void deliverOwn(const OwnEntry& own, u32 firstArrival, bool misaligned) const {
        const Span<S> span = ownTokens.uniformCopy();
        Listed entry = own;
#pragma unroll 1
        for (u32 row = span.first; row < span.end; row += S::kTileRows) {
            const auto tile = span.tileAt(row);
            if (row != span.first) syncWorkers();
            if (E::warpIsIn(tile)) {
                const u32 token = row + min(E::row(), tile.rows() - 1);
                if (!own.inHand)
                    entry = step.listed<S>(step.staged(step.rank(), step.rank() * step.a.staging.listStride), token);
                const u32 position = entry.listing.token();
                // Of the row's two copies, the outbox's is the one still in L2. This block wrote its part of it.
                const auto from =
                    entry.listing.shareAndToken & Listing::kInOutbox
                        ? Source<S>::onWire(step.stagedRows(step.rank(), step.rank()) + u64(token) * S::kWireBytes)
                        : Source<S>::ofToken(step.a.cargo, token);
                describe(tile, {step.rank(), token, position, firstArrival + position}, entry, from);
            }
            entry = {};
            scatter.template run<Reuse::kSoon, Reuse::kNone>(tile, !anyWorker(misaligned), step.a.cargo);
        }
    }

    SHUNT_INLINE bool deliverStaged(const Arrivals& arrivals, bool misaligned) const {
        const Walk walk = walkOfStaged(arrivals);
        if ((walk.span.rows() != 0 || (S::kAnyFar && blockIdx.x == 0)) && !step.await(kRows)) return false;
#pragma unroll 1
        for (u32 row = walk.span.first; row < walk.span.end; row += S::kTileRows) {
            const auto tile = walk.span.tileAt(row);
            if (row != walk.span.first) syncWorkers();
            if (E::warpIsIn(tile)) {
                const u32 index = walk.offset + (row + min(E::row(), tile.rows() - 1)) * walk.stride;
                const u32 arrival = arrivals.ofStaged(step.isSplit(), index);
                const u32 source = tally.sourceOf(step, arrival);
                const u32 position = arrival - tally.sentBefore(step, source);
                u8* list = step.listFrom(source);
                const Listed entry = step.listed<S>(list, position);
                const u32 token = entry.listing.token();
                describe(tile, {source, token, position, arrival}, entry, locate(source, list, position, token));
            }
            scatter.template run<Reuse::kSoon, Reuse::kNone>(tile, !anyWorker(misaligned), step.a.cargo);
        }
        return true;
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

    SHUNT_INLINE void describe(const Span<S>& tile, const Arrival& arrival, const Listed& entry,
                               const Source<S>& from) const {
        const Arguments& a = step.a;
        const auto [listing, choice] = entry;
        const u32 source = arrival.source;
        const bool present = E::isIn(tile);
        const u32 listed = source * a.maxTokens + arrival.position;
        const bool chosen = present && (listing.choices >> E::k() & 1);

        int slot = -1;
        if (S::kExpertMajor && chosen) {
            slot = choice.localExpert() * step.ranks() * a.maxTokens +
                   tally.sentBefore(step, source, 1 + choice.localExpert()) + choice.index();
        } else if (chosen && E::countEarlier(listing.choices) == 0) {
            slot = listed;
        }
        // Only the entries that are routed here know an own token's position, and the first speaks for the row.
        const u32 first = __ffs(listing.choices) - 1;
        const u32 number = E::from(first, arrival.number);
        const u32 row = E::from(first, listed);
        scatter.describe(present, from,
                         slot < 0 ? Destination<S>{} : Destination<S>::ofSlot(a.cargo, a.cargo.output, slot));

        // Keep what combine will need.
        if (!present || listing.choices == 0 || E::row() < tile.firstOwnedIndex()) return;
        a.kept.outputs[number * S::kTopK + E::k()] = {slot, S::kExpertMajor ? choice.weight : 1.0f};
        if (E::k() == first) {
            a.kept.homes[number] = {step.isFar(source) ? arrival.position : arrival.token, u16(source),
                                    u16(listing.share())};
        }
        if (chosen && source == step.rank()) a.kept.ownSlots[arrival.token * S::kTopK + E::k()] = slot;
        if constexpr (!S::kExpertMajor) {
            const u32 index = row * S::kTopK + E::k();
            chosen ? a.labels.write(index, choice.localExpert(), choice.weight) : a.labels.clear(index);
        }
    }

    SHUNT_INLINE Source<S> locate(u32 source, u8* list, u32 position, u32 token) const {
        if (step.isFar(source)) return Source<S>::onWire(step.farRows(list) + u64(position) * S::kWireBytes);
        if (!S::kAnyFar && source != step.rank() && !passages.says(source, kStaged)) {
            return Source<S>::lentBy(step, source, step.resolve(source, step.signals.noteOf(source)), token);
        }
        const bool pushed = passages.says(source, kPushed);
        return Source<S>::onWire(step.stagedRows(pushed ? step.rank() : source, source) +
                                 u64(pushed ? position : token) * S::kWireBytes);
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
