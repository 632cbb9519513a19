// Moves an operation's chunks through its stages. The host half is HostPipeline.java.
//
// At each tick, every stage takes one round, `lag` rounds behind the stage before it. A stage waits for its input to be
// filled, and for the slot that it writes to be drained. As `lag < kSlots`, both happen at earlier ticks: so no waits
// form a cycle, and those of a rank that keeps pace are over before they begin.
#pragma once

#include "ht/step.cuh"

namespace shunt::ht {

// How rows move in this operation, as the ranks' notes say. Lives in shared memory.
struct Links : Passages {
    const u8* lent[kMaxRanks]; // each neighbour's input, where this rank may read it
    u8* offered[kMaxRanks];    // each neighbour's output, where this rank may write it
    u32 rounds;
    u32 chunksPerRound; // all of them, if no row is staged
    bool allLend;
    bool aligned;

    // Where the workers are to go on, while rows move and every register is taken.
    struct {
        u32 turn;
        u32 done;
    } parked;

    // For workers. A split send waits for no one, and so goes by its own note alone. False for all on failure.
    template <typename S>
    SHUNT_INLINE bool learn(const Step& step) {
        const Arguments& a = step.a;
        const u32 planned = a.plan.summary->rounds;
        const bool listens = step.completes();
        bool misaligned = false, anyStages = false, anyIndirect = false, anyWithholds = false;
        const auto accept = [&](u32 source, u64 note) {
            const bool own = source == step.rank();
            const u64 offer = own ? a.offer : listens && !step.isFar(source) ? step.signals.offerOf(source) : kNoPlace;
            const bool writes = (step.note() & kDirect) && offer != kNoPlace;
            lent[source] = own ? a.cargo.input : isLent(note) ? step.resolve(source, note) : nullptr;
            offered[source] = own ? a.cargo.output : writes ? step.resolve(source, offer) : nullptr;
            keep(source, note);
            misaligned |= !S::isAligned(lent[source]) || !S::isAligned(offered[source]);
            anyStages |= !isLent(note);
            anyIndirect |= !isLent(note) && !(note & kDirect);
            anyWithholds |= offer == kNoPlace;
        };
        if (threadIdx.x == 0) accept(step.rank(), step.note());
        const bool met = listens ? step.meetPeers(accept)
                                 : step.holdsForPeers([&](u32 peer) { return accept(peer, kStaged), true; });
        if (!met) return false;
        misaligned = anyWorker(misaligned);
        anyStages = S::kAnyFar || (step.ranks() > 1 && anyWorker(anyStages));
        const bool inRounds = S::kAnyFar || a.paced || (anyStages && anyWorker(anyIndirect || anyWithholds));
        if (threadIdx.x == 0) {
            rounds = inRounds ? planned : 1;
            chunksPerRound = inRounds ? 1 : planned;
            allLend = !anyStages;
            aligned = !misaligned;
        }
        return true;
    }
};

// One stage's turn at one round.
template <typename S>
struct Round {
    const Step& step;
    const Links& links;
    u32 index;

    struct Range {
        u32 first;
        u32 count;
        bool dealt;

        // Blocks take even spans of rows. If many are dealt out in turn, the grid works on neighbouring tokens, whose
        // slots are neighbours too. Arriving visits never are, or all blocks would read from one peer at a time.
        SHUNT_INLINE u32 visitAt(u32 row) const {
            constexpr u32 kLeastEach = 16;
            const u32 each = count / gridDim.x;
            if (!dealt || each < kLeastEach || row >= each * gridDim.x) return first + row;
            return first + row % each * gridDim.x + row / each;
        }
    };

    SHUNT_INLINE Range visits(Kind kind) const {
        const u32 first = step.start(kind, index * links.chunksPerRound);
        return {uniform(first), uniform(step.start(kind, (index + 1) * links.chunksPerRound) - first),
                kind == kCarried};
    }

    // Of a job with far peers, whose rounds are single chunks.
    SHUNT_INLINE Range ownVisits() const {
        const u32 firstToken = min(step.a.batch, index * step.a.chunkTokens);
        return {uniform(step.start(kCarried, index)), min(step.a.chunkTokens, step.a.batch - firstToken)};
    }

    // The rounds that must have been drained before this one's slot is written.
    SHUNT_INLINE u32 reused() const { return index < kSlots ? 0 : index + 1 - kSlots; }

    // A row of this round in `owner`'s staging. The column is a share of the inbox, or the seat of a mirror's writer.
    SHUNT_INLINE u8* stagedRow(u32 owner, u32 column, const Visit& visit) const {
        const Arguments& a = step.a;
        const u32 row = (index % kSlots * a.staging.streamLimit + visit.stream) * a.chunkTokens + offsetOf(visit);
        return step.staged(owner, column * a.staging.columnBytes + u64(row) * S::kWireBytes);
    }

    SHUNT_INLINE u32 offsetOf(const Visit& visit) const { return visit.token - index * step.a.chunkTokens; }

    // Where a row of this round is in a box, or among the node's sums.
    SHUNT_INLINE u64 packed(u32 position) const {
        return u64(index % kSlots * step.a.chunkTokens + position) * S::kWireBytes;
    }

    // For the signaller of the last block: sends this round's rows to a far rank, and says that they have come.
    SHUNT_INLINE void send(u32 peer, u32 fromBox, u32 toBox, u32 rows) const {
        if (peer != step.rank()) step.put(peer, fromBox, toBox, packed(0), u64(rows) * S::kWireBytes);
        step.signals.raiseRounds(peer, kFilled, index + 1);
    }

    SHUNT_INLINE void acknowledge(const u32* ranks, u32 count) const {
        Step::forEachLane(count, [&](u32 i) { step.signals.raiseRounds(ranks[i], kDrained, index + 1); });
    }
};

// The part of the pipeline that one kind of operation supplies has these members, each taking a stage and a round:
//   range:    the visits that the stage handles
//   await:    for workers, which return false if their wait failed
//   describe: one worker's entry of a tile
//   move:     the rows of that tile
//   signal:   for the signaller of the last block to finish
template <typename S, typename Stages>
struct Pipeline {
    using E = Entry<S>;
    const Step& step;
    Links& links;
    Stages& stages;

    SHUNT_INLINE void run() const {
        const Arguments& a = step.a;
        if (isSignaller() && step.sends()) announce();
        if (!__syncthreads_and(isSignaller() || links.learn<S>(step))) return;
        if (isSignaller() && step.sends()) step.signals.advanceEpoch();

#pragma unroll 1
        for (u32 turn = a.fromTick * Stages::kStages; turn < endTick() * Stages::kStages; ++turn) {
            const bool sentEarly = stageOf(turn) == 0 && roundOf(turn).index < a.earlyRounds;
            if (roundOf(turn).index >= uniform(links.rounds) || sentEarly == step.completes()) continue;
            if (!__syncthreads_and(isSignaller() || work(turn))) return;
            if (isSignaller() && step.ranks() > 1 &&
                Signals::arrive(&a.plan.tickets[stageOf(turn) * a.chunks + roundOf(turn).index])) {
                stages.signal(stageOf(turn), roundOf(turn));
            }
        }

        // The caller gets a lent input back only once every neighbour has stopped reading it.
        if (isLent(step.note()) && a.toTick == ~0u && blockIdx.x == 0 && !isSignaller()) {
            step.awaitNeighbours(kDrained, links.rounds);
        }
    }

private:
    static SHUNT_INLINE u32 stageOf(u32 turn) {
        return turn % Stages::kStages;
    }

    SHUNT_INLINE Round<S> roundOf(u32 turn) const {
        return {step, links, turn / Stages::kStages - stageOf(turn) * step.a.lag};
    }

    SHUNT_INLINE u32 endTick() const {
        return uniform(min(step.a.toTick, links.rounds + (Stages::kStages - 1) * step.a.lag));
    }

    SHUNT_INLINE void announce() const {
        step.forEachServedPeer([&](u32 peer) {
            step.signals.sendNote(peer, step.note());
            step.signals.sendOffer(peer, step.a.offer);
            step.signals.raise(peer, kReady);
        });
    }

    // The first tile is described while the last workers wait, since that needs only the plan.
    SHUNT_INLINE bool work(u32& turn) const {
#pragma unroll 1
        for (u32 done = 0;;) {
            const u32 stage = stageOf(turn);
            const Round<S> round = roundOf(turn);
            const auto range = stages.range(stage, round);
            if (range.count == 0) return !anyWorker(!stages.await(stage, round));
            const auto span = Span<S>::ofBlock(range.count);
            const auto tile = span.tileAt(span.first + done);
            const bool lost = done == 0 && !stages.await(stage, round);
            if (E::warpIsIn(tile)) {
                const u32 index = range.visitAt(tile.first + min(E::row(), tile.rows() - 1));
                Leg leg = step.a.plan.legs[index * S::kTopK + min(E::k(), S::kTopK - 1)];
                if (!E::isIn(tile)) leg = {{Route::kNone}, -1, 0.0f};
                stages.describe(stage, round, E::isIn(tile), step.a.plan.visits[index], leg);
            }
            if (threadIdx.x == 0) links.parked = {turn, tile.end == span.end ? 0 : done + S::kTileRows};
            if (anyWorker(lost)) return false;
            stages.move(stage, tile, links, step.a.cargo);
            turn = uniform(links.parked.turn);
            done = uniform(links.parked.done);
            if (done == 0) return true;
            syncWorkers();
        }
    }
};

} // namespace shunt::ht
