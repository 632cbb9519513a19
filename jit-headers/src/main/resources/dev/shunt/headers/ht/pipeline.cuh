// Moves an operation's chunks through its stages. The host half is HostPipeline.java.
//
// At each tick, every stage takes one round, `lag` rounds behind the stage before it. A stage waits for its input to be
// filled, and for the slot that it writes to be drained. As `lag < kSlots`, both happen at earlier ticks: so no waits
// form a cycle, and those of a rank that keeps pace are over before they begin.
#pragma once

#include "ht/step.cuh"

namespace shunt::ht {

// A rank whose scaled input is zero-copy offers its scales instead.
template <typename S>
SHUNT_INLINE bool offersOutput(u64 header, u64 offer) {
    return offer != kNoWindow && !(S::kForwards && isZeroCopy(header));
}

// How rows move in this operation, as the ranks' headers say. Lives in shared memory.
struct PeerPaths : TransferFlags {
    const u8* zeroCopyInputs[kMaxRanks]; // each local peer's input, where this rank may read it
    u8* offered[kMaxRanks];              // each local peer's output, where this rank may write it
    u32 rounds;
    u32 chunksPerRound; // all of them if nothing is staged, and many if only scales are
    u32 unstagedBytes;  // of the start of each row
    bool allZeroCopy;
    bool aligned;

    // Copies of what each turn looks up. Its wait empties L1, so it would fetch them from L2 one after another.
    static constexpr u32 kCopiedStarts = kWorkers / 2;
    u32 starts[2][kCopiedStarts];
    u8* staging[kMaxRanks];
    u16 columns[kMaxRanks];

    // Where the workers are to go on, while rows move and every register is taken.
    struct {
        u32 turn;
        u32 done;
    } parked;

    // For workers. A split send waits for no one, and so goes by its own header alone. False for all on failure.
    template <typename S>
    SHUNT_INLINE bool learn(const Step& step) {
        const Arguments& a = step.a;
        const u32 planned = a.plan.summary->rounds;
        const bool listens = step.completes();
        bool misaligned = a.tensors.inputStride % S::kAlignment != 0, anyStages = false, anyIndirect = false,
             anyWithholds = false, anyLends = false;
        const auto accept = [&](u32 source, u64 header) {
            const bool own = source == step.rank();
            const u64 offer = own                                    ? a.offer
                              : listens && !step.isInternode(source) ? step.signals.offerOf(source)
                                                                     : kNoWindow;
            const bool offers = offersOutput<S>(header, offer);
            const bool writes = (step.header() & kDirect) && offers;
            zeroCopyInputs[source] = own                  ? a.tensors.input
                                     : isZeroCopy(header) ? step.resolve(source, header)
                                                          : nullptr;
            offered[source] = own ? a.tensors.output : writes ? step.resolve(source, offer) : nullptr;
            staging[source] = step.staged(source, 0);
            columns[source] = step.peer(source).column;
            keep(source, header);
            misaligned |= !S::isAligned(zeroCopyInputs[source]) || !S::isAligned(offered[source]);
            anyStages |= !isZeroCopy(header);
            anyLends |= isZeroCopy(header);
            anyIndirect |= !isZeroCopy(header) && !(header & kDirect);
            anyWithholds |= !offers;
            if (SHUNT_RARELY(a.mustDeliver && listens && !offers))
                a.common.guard.fail({kUnoffered, a.common.operation, source});
        };
        const u32 kind = threadIdx.x % 2, chunk = threadIdx.x / 2;
        starts[kind][chunk] = step.start(Kind(kind), min(chunk, a.chunks));
        if (threadIdx.x == 0) accept(step.rank(), step.header());
        const bool met = listens ? step.meetPeers(accept)
                                 : step.holdsForPeers([&](u32 peer) { return accept(peer, kStaged), true; });
        if (!met || (SHUNT_RARELY(a.mustDeliver) && listens && anyWorker(anyWithholds))) return false;
        misaligned = anyWorker(misaligned);
        anyStages = S::kMultiNode || (step.ranks() > 1 && anyWorker(anyStages));
        const bool stagesRows = S::kMultiNode || (anyStages && anyWorker(anyIndirect || anyWithholds));
        const bool singly = stagesRows || (a.paced && anyWorker(anyLends));
        if (threadIdx.x == 0) {
            unstagedBytes = stagesRows ? a.staging.unstagedBytes : S::kScalesOffset;
            chunksPerRound = singly ? 1 : S::kScaled && anyStages ? chunksOfScales<S>(a) : a.chunks;
            rounds = ceilDiv(planned, chunksPerRound);
            allZeroCopy = !anyStages;
            aligned = !misaligned;
        }
        return true;
    }

private:
    // How many chunks' scales a slot holds.
    template <typename S>
    static SHUNT_INLINE u32 chunksOfScales(const Arguments& a) {
        return (kStagedBytes<S> - a.staging.unstagedBytes) / (kStagedBytes<S> - S::kScalesOffset);
    }
};

// One stage's turn at one round.
template <typename S>
struct Round {
    const Step& step;
    const PeerPaths& paths;
    u32 index;

    struct Range {
        u32 first;
        u32 count;
        bool dealt;

        // Blocks take even spans of rows. If many are dealt out in turn, the grid works on neighbouring tokens, whose
        // slots are neighbours too. Arriving token records never are, or all blocks would read from one peer at a time.
        SHUNT_INLINE u32 recordAt(u32 row) const {
            constexpr u32 kLeastEach = 16;
            const u32 each = count / gridDim.x;
            if (!dealt || each < kLeastEach || row >= each * gridDim.x) return first + row;
            return first + row % each * gridDim.x + row / each;
        }
    };

    SHUNT_INLINE u32 start(Kind kind, u32 chunk) const {
        return chunk < paths.kCopiedStarts ? paths.starts[kind][chunk] : step.start(kind, chunk);
    }

    SHUNT_INLINE Range records(Kind kind) const {
        const u32 first = start(kind, index * paths.chunksPerRound);
        const u32 end = start(kind, min((index + 1) * paths.chunksPerRound, step.a.chunks));
        return {uniform(first), uniform(end - first), kind == kCarried};
    }

    // Of a job with internode peers, whose rounds are single chunks.
    SHUNT_INLINE Range ownRecords() const {
        const u32 firstToken = min(step.a.batch, index * step.a.chunkTokens);
        return {uniform(start(kCarried, index)), min(step.a.chunkTokens, step.a.batch - firstToken)};
    }

    // The rounds that must have been drained before this one's slot is written.
    SHUNT_INLINE u32 reused() const { return index < kSlots ? 0 : index + 1 - kSlots; }

    // A row of this round in `owner`'s staging. The column is the index of a partial sum, or the local rank of a
    // writer.
    SHUNT_INLINE u8* stagedRow(u32 owner, u32 column, const TokenRecord& record) const {
        const Arguments& a = step.a;
        const u32 row = (index % kSlots * a.staging.channelLimit + record.channel) * tokens() + offsetOf(record);
        const u32 unstaged = S::kScaled ? paths.unstagedBytes : 0;
        return paths.staging[owner] +
               (column * a.staging.columnBytes + u64(row) * (kStagedBytes<S> - unstaged) - unstaged);
    }

    // Of each rank, in a round that stages anything.
    SHUNT_INLINE u32 tokens() const { return step.a.chunkTokens * (S::kScaled ? paths.chunksPerRound : 1); }

    SHUNT_INLINE u32 offsetOf(const TokenRecord& record) const { return record.token - index * tokens(); }

    // Where a row of this round is in a network buffer, or among the node's sums.
    SHUNT_INLINE u64 packed(u32 position) const {
        return u64(index % kSlots * step.a.chunkTokens + position) * S::kWireBytes;
    }

    // For the signaller of the last block: sends this round's rows to an internode rank, and says that they have come.
    SHUNT_INLINE void send(u32 peer, u32 fromBuffer, u32 toBuffer, u32 rows) const {
        step.put(peer, fromBuffer, toBuffer, packed(0), u64(rows) * S::kWireBytes, index + 1);
    }

    SHUNT_INLINE void acknowledge(const u32* ranks, u32 count) const {
        Step::forEachLane(count, [&](u32 i) { step.signals.raiseRounds(ranks[i], kDrained, index + 1); });
    }
};

// The part of the pipeline that one kind of operation supplies has these members, each taking a stage and a round:
//   range:    the token records that the stage handles
//   await:    for workers, which return false if their wait failed
//   describe: one worker's entry of a tile
//   move:     the rows of that tile
//   signal:   for the signaller of the last block to finish
template <typename S, typename Stages>
struct Pipeline {
    using E = Entry<S>;
    const Step& step;
    PeerPaths& paths;
    Stages& stages;

    SHUNT_INLINE void run() const {
        const Arguments& a = step.a;

        // Exchange headers, and learn how each rank's rows move.
        if (isSignaller() && step.sends()) announce();
        if (!__syncthreads_and(isSignaller() || paths.learn<S>(step))) return;
        if (isSignaller() && step.sends()) step.signals.advanceEpoch();

            // Take the stages in turn. The last block to finish a round signals it.
#pragma unroll 1
        for (u32 turn = a.fromTick * Stages::kStages; turn < endTick() * Stages::kStages; ++turn) {
            const bool sentEarly = stageOf(turn) == 0 && roundOf(turn).index < a.earlyRounds;
            if (roundOf(turn).index >= uniform(paths.rounds) || sentEarly == step.completes()) continue;
            if (isSignaller()) prefetch(turn + Stages::kStages);
            if (!__syncthreads_and(isSignaller() || work(turn))) return;
            if (isSignaller() && step.ranks() > 1 &&
                Signals::arrive(&a.plan.tickets[stageOf(turn) * a.chunks + roundOf(turn).index])) {
                stages.signal(stageOf(turn), roundOf(turn));
            }
        }

        // The caller gets a zero-copy input back only once every local peer has stopped reading it.
        if (isZeroCopy(step.header()) && a.toTick == ~0u && blockIdx.x == 0 && !isSignaller()) {
            step.awaitLocalPeers(kDrained, paths.rounds);
        }
    }

private:
    static SHUNT_INLINE u32 stageOf(u32 turn) {
        return turn % Stages::kStages;
    }

    SHUNT_INLINE Round<S> roundOf(u32 turn) const {
        return {step, paths, turn / Stages::kStages - stageOf(turn) * step.a.lag};
    }

    SHUNT_INLINE u32 endTick() const {
        return uniform(min(step.a.toTick, paths.rounds + (Stages::kStages - 1) * step.a.lag));
    }

    SHUNT_INLINE void announce() const {
        step.forEachServedPeer([&](u32 peer) {
            step.signals.sendHeader(peer, step.header());
            step.signals.sendOffer(peer, step.a.offer);
            step.signals.raise(peer, kReady);
        });
    }

    // Few rows move in a turn, so it would be spent waiting for memory if L2 did not have their records.
    SHUNT_INLINE void prefetch(u32 turn) const {
        const Round<S> round = roundOf(turn);
        if (round.index >= uniform(paths.rounds)) return;
        const auto range = stages.range(stageOf(turn), round);
        const Plan& plan = step.a.plan;
        prefetchLines(plan.records + range.first, range.count * sizeof(TokenRecord));
        prefetchLines(plan.topKRecords + range.first * S::kTopK, range.count * S::kTopK * sizeof(TopKRecord));
    }

    // A round of scales is so long that L2 loses those, and its tiles are short. So each fetches the next one's.
    SHUNT_INLINE void prefetchEntry(u32 record) const {
        prefetchToL2(step.a.plan.topKRecords + record * S::kTopK + min(E::k(), S::kTopK - 1));
        prefetchToL2(step.a.plan.records + record);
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
            if (E::teamIsIn(tile)) {
                const u32 index = range.recordAt(tile.first + min(E::row(), tile.rows() - 1));
                const u32 ofEntry = index * S::kTopK + min(E::k(), S::kTopK - 1);
                TopKRecord entry = step.a.plan.topKRecords[ofEntry];
                if (S::kExtended && step.a.givenWeights != nullptr) entry.weight = step.a.givenWeights[ofEntry];
                if (!E::isIn(tile)) entry = {{Route::kNone}, -1, 0.0f};
                stages.describe(stage, round, E::isIn(tile), step.a.plan.records[index], entry);
                if (S::kScaled && tile.end + E::row() < span.end) prefetchEntry(range.recordAt(tile.end + E::row()));
            }
            if (threadIdx.x == 0) paths.parked = {turn, tile.end == span.end ? 0 : done + S::kTileRows};
            if (anyWorker(lost)) return false;
            stages.move(stage, tile, paths, step.a.tensors);
            turn = uniform(paths.parked.turn);
            done = uniform(paths.parked.done);
            if (done == 0) return true;
            syncWorkers();
        }
    }
};

} // namespace shunt::ht
