// One low-latency operation's view of its lane: headers, routing words, signals, and where rows lie.
// The host half is HostLaneStep.java.
//
// Headers and routing announce themselves: each 64-bit word carries a tag, the low bits of the epoch. An operation ends
// only when it has every peer's header, so no rank is more than one ahead, and two halves of each buffer suffice.
// With masking, a signal follows everything, and tags are not looked at. An internode peer sends one put; see
// ll/relay.cuh.
#pragma once

#include "ll/arguments.cuh"

namespace shunt::ll {

// | tag (24) | mode (8) | operation (32) |  | tag (4) | window offset (60) |
// Every operation overwrites both words, so short tags do.
struct Header {
    static constexpr u32 kTagShift = 40;
    static constexpr u32 kOffsetBits = 60;
    WordPair words;

    static SHUNT_INLINE Header of(u64 epoch, Mode mode, u32 operation, u64 offset) {
        return {{epoch << kTagShift | u64(mode.bits) << 32 | operation, epoch << kOffsetBits | offset}};
    }

    SHUNT_INLINE bool isOf(u64 epoch) const {
        return ((words.first ^ epoch << kTagShift) >> kTagShift |
                (words.second ^ epoch << kOffsetBits) >> kOffsetBits) == 0;
    }

    SHUNT_INLINE u32 operation() const { return words.first; }

    SHUNT_INLINE Mode mode() const { return {u32(words.first >> 32) & 255}; }

    SHUNT_INLINE u64 windowOffset() const { return words.second & ((1ull << kOffsetBits) - 1); }
};

struct ByteRange {
    u64 begin;
    u64 end;
};

// Work is dealt to a grid's warps block by block, so that a little of it reaches every SM. Rows start from each block's
// first warp, and bookkeeping from its last, so that the two run side by side.
SHUNT_INLINE u32 gridWarps() {
    return kWorkerWarps * gridDim.x;
}

SHUNT_INLINE u32 warpFromFirst() {
    return warpIndex() * gridDim.x + blockIdx.x;
}

SHUNT_INLINE u32 warpFromLast() {
    return (kWorkerWarps - 1 - warpIndex()) * gridDim.x + blockIdx.x;
}

// The same for teams of entries, where a lane is one of a token's; see ep/entry.cuh.
template <typename S>
struct Teams {
    using E = Entry<S>;

    static SHUNT_INLINE u32 inGrid() { return E::kTeams * gridDim.x; }
    static SHUNT_INLINE u32 fromFirst() { return E::team() * gridDim.x + blockIdx.x; }
    static SHUNT_INLINE u32 fromLast() { return (E::kTeams - 1 - E::team()) * gridDim.x + blockIdx.x; }
};

template <typename S>
struct Step : LaneStep<Arguments> {
    // One thread of each block calls `check(epoch)`.
    template <typename Check>
    SHUNT_INLINE Step(const Arguments& arguments, Check check) : LaneStep(arguments, S::kMultiNode, S::kMasks, check) {}

    // For the signalling warp, before the step opens: the tables that say where the peers' buffers are.
    static SHUNT_INLINE void prefetchTables(const Arguments& a) {
        const u32 ranks = a.common.signals.ranks;
        if (ranks == 1 || laneIndex() * kSectorBytes >= ranks * sizeof(u8*)) return;
        const u32 peer = laneIndex() * (kSectorBytes / sizeof(u8*));
        prefetch(a.common.signals.windows + peer);
        prefetch(a.routing.ofRank + peer);
        prefetch(a.common.halves + peer);
        prefetch(a.common.halves + ranks + peer);
        if constexpr (S::kMarks) prefetch(a.marked.ofRank + peer);
        prefetch(a.common.windowTable + (a.common.header >> kWindowOffsetBits) * ranks + peer);
    }

    // For that thread: whether the call may follow the handle's last, which the host cannot know of graphs.
    static SHUNT_INLINE bool follows(const Arguments& a, Summary last, u64 epoch, bool dispatches) {
        if (!takeTurn(a, last.turn, epoch, dispatches)) return false;
        const bool usesKeptRoutes = !dispatches || ((a.common.phases & kSend) && a.batch > 0 && a.topK.ids == nullptr);
        if (!SHUNT_RARELY(usesKeptRoutes && last.batch != a.batch)) return true;
        a.common.guard.fail({kOtherBatch, a.common.operation, 0, a.batch, last.batch});
        return false;
    }

    SHUNT_INLINE bool isSplit() const { return a.common.phases != (kSend | kComplete); }

    // Whether nothing is sent or awaited at all.
    SHUNT_INLINE bool isAlone() const { return !S::kMasks && ranks() == 1 && !isSplit(); }

    // Whether combine stages this rank's own partial sums too. Compressing them among the others' is the faster.
    SHUNT_INLINE bool stagesOwnSums() const {
        return isSplit() || (S::kCompresses && ranks() > 1 && !is(Mode::kZeroCopy));
    }

    // Whether a mode has any of these bits. Those that the shape rules out are compiled away.
    static SHUNT_INLINE bool says(Mode mode, u32 bits) {
        constexpr u32 kUnstaged = Mode::kZeroCopy | Mode::kDirect | Mode::kOffersOutput;
        constexpr u32 kRuledOut =
            (S::kMultiNode || S::kMasks ? kUnstaged : 0) | (S::kMarks ? 0 : Mode::kMarked | Mode::kWantsMarked);
        return mode.has(bits & ~kRuledOut);
    }

    SHUNT_INLINE bool is(u32 bits) const { return says(a.mode, bits); }

    // In dispatch: whether the rank copies its own rows from its input, so that they are never staged.
    SHUNT_INLINE bool readsOwnInput() const { return !S::kQuantizes && !isSplit() && !is(Mode::kMarked); }

    // A rank's place among those that send, and the reverse.
    SHUNT_INLINE u32 senderIndexOf(u32 rank) const { return S::kAllSend ? rank : a.senders.indexOfRank[rank]; }
    SHUNT_INLINE u32 senderAt(u32 index) const { return S::kAllSend ? index : a.senders.ranks[index]; }

    // Masked ranks get no rows, and add nothing.
    SHUNT_INLINE Route unlessAbsent(Route route) const {
        return {route.exists() && isAbsent(route.rank()) ? Route::kNone : route.word};
    }

    SHUNT_INLINE void fail(FaultKind kind, u32 subject, u32 seen, u32 expected) const {
        a.common.guard.fail({kind, a.common.operation, subject, seen, expected});
    }

    // ---- Headers

    // For the signalling warp of every block. A block serves the ranks that equal its index, modulo the grid.
    SHUNT_INLINE void sendHeaders(Mode mode) const {
        forEachRank(blockIdx.x, gridDim.x, [&](u32 peer) {
            if (isInternode(peer)) return;
            const Header own = Header::of(signals.epoch, mode, a.common.operation, header());
            storeRelaxed(headerIn(signals.a.windows[peer], rank()), own.words);
        });
    }

    // A first look, which may be taken long before the wait.
    SHUNT_INLINE Header peekHeader(u32 peer) const { return {loadRelaxed(headerIn(signals.a.own, peer))}; }

    // False on failure, and if the peer is in another operation. An absent peer's header is all zeros.
    SHUNT_INLINE bool awaitHeader(u32 peer, Header& header) const {
        if (isAbsent(peer)) return header = {}, true;
        if (isInternode(peer)) {
            const u64* relayed = &signals.a.own->from(peer).epochs[kRows];
            if (!S::kMasks && !signals.guard.await(relayed, signals.epoch, signals.operation, peer)) return false;
            header = peekHeader(peer);
        }
        const auto hasArrived = [&] { return (header = peekHeader(peer)).isOf(signals.epoch); };
        if (!S::kMasks && !header.isOf(signals.epoch) && !signals.awaitArrival(peer, hasArrived)) return false;
        if (!SHUNT_RARELY(header.operation() != a.common.operation)) return true;
        fail(kOutOfStep, peer, header.operation(), a.common.operation);
        return false;
    }

    // Stands in for an internode peer, whose put has come: writes the header and the signal of an intranode one.
    SHUNT_INLINE void relayHeader(u32 peer, u32 operation) const {
        storeRelaxed(headerIn(signals.a.own, peer), Header::of(signals.epoch, {}, operation, 0).words);
        storeReleaseToGrid(&signals.a.own->from(peer).epochs[kRows], signals.epoch);
    }

    // ---- Routing words: | tag (32) | value (32) |. A part of the buffer has a record for each token, and then counts.

    SHUNT_INLINE u8* routingFor(u32 peer) const {
        if (isInternode(peer)) return a.network.base + networkOffset(peer, true);
        return partOf(a.routing, a.routing.ofRank[peer], rank());
    }

    SHUNT_INLINE u8* routingFrom(u32 source) const {
        return isInternode(source) ? a.network.base + networkOffset(source, false) : ownRouting(source);
    }

    // The counts of every source come to be here.
    SHUNT_INLINE u8* ownRouting(u32 source) const { return partOf(a.routing, a.routing.own, source); }

    SHUNT_INLINE u64* countsIn(u8* routing) const { return reinterpret_cast<u64*>(routing + a.countsOffset); }

    // A pair for the token, and then one for each of its top-k entries. Above 32 of those, a last pair follows.
    static constexpr u32 kRecordBytes = (1 + S::kTopK + Entry<S>::kSpansWarps) * sizeof(WordPair);

    // Records grow down from the counts, and a network buffer's rows up, so that any number of tokens is one range.
    SHUNT_INLINE WordPair* recordIn(u8* routing, u32 position) const {
        return reinterpret_cast<WordPair*>(routing + (a.countsOffset - kRecordBytes - position * kRecordBytes));
    }

    SHUNT_INLINE u64 tagged(u32 value) const { return signals.epoch << 32 | value; }

    SHUNT_INLINE bool isCurrent(u64 word) const { return u32(word >> 32) == u32(signals.epoch); }

    SHUNT_INLINE bool isCurrent(const WordPair& pair) const { return isCurrent(pair.first) & isCurrent(pair.second); }

    // `words` holds a first look, taken after any signal that they need.
    template <typename Words>
    SHUNT_INLINE bool awaitWords(u32 peer, const Words* address, Words& words) const {
        if (S::kMasks || !SHUNT_RARELY(!isCurrent(words))) return true;
        return signals.awaitArrival(peer, [&] { return isCurrent(words = loadRelaxed(address)); });
    }

    // ---- Signals

    // Of a peer whose header has come. An internode peer's rows have come with it.
    SHUNT_INLINE bool awaitSignal(u32 peer, Signal signal) const {
        return isInternode(peer) || signals.await(peer, signal);
    }

    // This and the next two are for one warp of every block. It says that peers may read the input, which earlier
    // kernels wrote.
    SHUNT_INLINE void signalInput() const {
        forEachRank(blockIdx.x, gridDim.x, [&](u32 peer) {
            if constexpr (S::kForwards) signals.sendOffer(peer, a.scalesOffer);
            signals.raise(peer, kRows);
        });
    }

    // Once the block has written its rows. `rangeFor(peer)` says what part of its buffer an internode peer gets.
    template <typename RangeFor>
    SHUNT_INLINE void signalRows(RangeFor rangeFor) const {
        if (!signals.arrive(kRows)) return;
        forEachRank(0, 1, [&](u32 peer) {
            if (!isInternode(peer)) return signals.raise(peer, kRows);
            const ByteRange range = rangeFor(peer);
            signals.putWithHeader(peer, {a.network.region, networkOffset(rank(), false) + range.begin,
                                         networkOffset(peer, true) + range.begin, range.end - range.begin});
        });
    }

    // Once the block has read what it needs of the peers' inputs. It publishes nothing, so it needs no fence.
    SHUNT_INLINE void signalDone() const {
        if (!signals.arriveRelaxed(kDone)) return;
        signals.forEachPeer(
            [&](u32 peer) { storeRelaxed(&signals.a.windows[peer]->from(rank()).epochs[kDone], signals.epoch); });
    }

    // ---- Rows

    // A source's part of the staging of `owner`. In its own, that is its send buffer.
    SHUNT_INLINE u8* stagedRow(u32 owner, u32 source, u32 row) const {
        const u32 part = S::kMultiNode ? a.senders.stagingPartOfRank[source]
                         : S::kMasks   ? source
                                       : senderIndexOf(source);
        const u32 unstaged = S::kScaled ? a.unstagedBytes : 0;
        return staged(owner, part * a.stagingPartBytes + u64(row) * (kStagedBytes<S> - unstaged) - unstaged);
    }

    // In dispatch, each marked row is followed by its shadow.
    SHUNT_INLINE u8* markedRow(u8* buffer, u32 source, u32 position) const {
        return partOf(a.marked, buffer, source) + position * 2 * S::kWireBytes;
    }

    // In combine: where `writer` puts its partial sum of a token of `owner`. With masking a rank writes only its own
    // part of a peer's staging, since it may wake and write at any time.
    SHUNT_INLINE u8* partialSum(u32 owner, u32 writer, u32 token, u32 partial, bool marked) const {
        if constexpr (S::kMasks) return stagedRow(owner, writer, token);
        const u64 offset = u64(token * a.partialsPerToken + partial) * kStagedBytes<S>;
        return S::kMarks && marked ? partOf(a.marked, a.marked.ofRank[owner], 0) + offset : staged(owner, offset);
    }

    SHUNT_INLINE u8* networkRow(u8* buffer, u32 position) const { return buffer + networkRowOffset(position); }

    SHUNT_INLINE u64 networkRowOffset(u32 position) const {
        return a.network.rowsOffset + u64(position) * S::kWireBytes;
    }

    // Shares ranks out among a warp's lanes, this one included.
    template <typename Action>
    SHUNT_INLINE void forEachRank(u32 first, u32 stride, Action action) const {
#pragma unroll 1
        for (u32 peer = first + laneIndex() * stride; peer < ranks(); peer += kWarpSize * stride) {
            if (!isAbsent(peer)) action(peer);
        }
        __syncwarp();
    }

private:
    // With a workspace, dispatch and combine alternate. False for every block if this is out of turn.
    static SHUNT_INLINE bool takeTurn(const Arguments& a, u64 last, u64 epoch, bool dispatches) {
        if (!a.mode.has(Mode::kWorkspace) || !(a.common.phases & kSend)) return true;
        const u64 turn = epoch << 1 | dispatches;
        const bool inTurn = last == turn || (last & 1) != dispatches; // another block may have taken it already
        inTurn ? void(a.kept.summary->turn = turn) : a.common.guard.fail({kOutOfTurn, a.common.operation});
        return inTurn;
    }

    SHUNT_INLINE WordPair* headerIn(SignalWindow* window, u32 source) const {
        return reinterpret_cast<WordPair*>(&window->from(source).headers[signals.epoch & 1]);
    }

    SHUNT_INLINE u8* partOf(const LaneBuffer& buffer, u8* base, u32 writer) const {
        return base + u64((u32(signals.epoch) & 1) * ranks() + writer) * buffer.partBytes;
    }

    SHUNT_INLINE u64 networkOffset(u32 peer, bool toSend) const {
        return ((u32(signals.epoch) & a.network.swaps) ^ toSend) * a.network.halfBytes + peer * a.network.bufferBytes;
    }
};

} // namespace shunt::ll
