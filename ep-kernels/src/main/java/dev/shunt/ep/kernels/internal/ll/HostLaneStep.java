package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.signal.HostSignals;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.mask.HostMaskBarrier;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** A host kernel's view of its lane in one operation. The device half is {@code ll/step.cuh}, which draws the words. */
final class HostLaneStep {
    private static final int HEADER_TAG_SHIFT = 40;
    private static final int HEADER_OFFSET_BITS = 60;

    private static final WaitGuard.Look HEADER = (address, epoch) ->
            hasTag(address, epoch, HEADER_TAG_SHIFT) && hasTag(address + Long.BYTES, epoch, HEADER_OFFSET_BITS)
                    ? epoch
                    : epoch - 1;
    private static final WaitGuard.Look ROUTING_WORD =
            (address, epoch) -> hasTag(address, epoch, Integer.SIZE) ? epoch : epoch - 1;

    final Geometry geometry;
    final HostSignals signals;
    final WaitGuard guard;
    final HostHandleMemory kept;
    final PlacementTables placement;
    final int rank;
    final int ranks;
    final int wireBytes;
    final int groupRows;

    // Of the operation in progress.
    int operation;
    long epoch;
    int mode;
    int batch;
    long input;

    long windowOffset;
    boolean sends;
    boolean completes;

    private final Binding binding;
    private final LaneBinding lane;
    private final BufferLayout layout;
    private final int[] senderIndices;
    private final int[] stagingParts;
    private final long networkHalfBytes;
    private final int partialsPerToken;
    private final int stagedBytes;
    private final int unstagedBytes;
    private final @Nullable HostMaskBarrier maskBarrier;

    HostLaneStep(LaneBinding lane, RowFormat format) {
        this.lane = lane;
        binding = lane.base();
        layout = lane.layout();
        geometry = binding.geometry();
        signals = new HostSignals(binding.signals());
        guard = binding.guard();
        placement = binding.placement();
        kept = new HostHandleMemory(geometry, binding.kept());
        rank = binding.comm().rank();
        ranks = geometry.ranks();
        wireBytes = format.wireBytes();
        groupRows = geometry.groupRows();
        senderIndices = geometry.roles().senderIndices(ranks);
        stagingParts = geometry.roles()
                .stagingParts(geometry.nodeOfRank(), geometry.config().masking());
        networkHalfBytes = BufferLayout.networkHalfBytes(binding);
        partialsPerToken = BufferLayout.partialsPerToken(geometry);
        stagedBytes = format.stagedBytes();
        unstagedBytes = format.isScaled() ? geometry.unstagedBytes() : 0;
        RankMask mask = lane.mask();
        maskBarrier = mask == null ? null : new HostMaskBarrier(binding, mask, this::hasAnswered, peer -> {});
    }

    /** False if an earlier operation has failed, or this one is out of turn. */
    boolean open(ByteBuffer arguments, boolean dispatches) {
        sends = (arguments.getInt(CommonArguments.PHASES) & CommonArguments.SEND) != 0;
        completes = (arguments.getInt(CommonArguments.PHASES) & CommonArguments.COMPLETE) != 0;
        operation = arguments.getInt(CommonArguments.OPERATION);
        epoch = signals.epoch() + (sends ? 1 : 0);
        mode = arguments.getInt(Arguments.MODE);
        batch = arguments.getInt(Arguments.BATCH);
        input = Arguments.TENSORS.input(arguments);

        windowOffset = arguments.getLong(CommonArguments.HEADER);
        signals.pairHalves(operation, sends, arguments.getLong(CommonArguments.SPLIT_TAG));
        if (!guard.hasFailed() && is(Mode.WORKSPACE) && sends && !kept.takeTurn(epoch, dispatches)) {
            fail(Fault.Kind.OUT_OF_TURN, rank, 0, 0);
        }
        int keptBatch = kept.summary(HandleLayout.SUMMARY_BATCH);
        boolean usesKeptRoutes = !dispatches || (sends && batch > 0 && !Arguments.TOP_K.isSet(arguments));
        if (usesKeptRoutes && keptBatch != batch) {
            fail(Fault.Kind.OTHER_BATCH, rank, batch, keptBatch);
        }
        return !guard.hasFailed();
    }

    boolean is(int modes) {
        return Mode.has(mode, modes);
    }

    boolean isSplit() {
        return sends != completes;
    }

    /** A rank's place among those that send. */
    int senderIndexOf(int source) {
        return senderIndices[source];
    }

    boolean sharesCounts() {
        return lane.sharesCounts();
    }

    void fail(Fault.Kind kind, long subject, long seen, long expected) {
        guard.fail(new Fault(kind, operation, subject, seen, expected));
    }

    /** False if this rank has failed, or has itself been masked. */
    boolean passMaskBarrier() {
        return maskBarrier == null || maskBarrier.pass(operation);
    }

    private boolean hasAnswered(int peer) {
        if (signals.isInternode(peer)
                ? !signals.hasPutCome(peer, epoch)
                : signals.peek(SignalLayout.ROWS, peer) < epoch) {
            return false;
        }
        awaitHeader(peer); // which fails if the peer is in another operation
        return true;
    }

    void sendHeaders(int told) {
        signals.advanceEpoch(epoch);
        for (int peer = 0; peer < ranks; peer++) {
            if (!signals.isAbsent(peer) && !signals.isInternode(peer)) {
                long header = signals.headerAt(peer, rank, epoch);
                long modeAndOperation = ((long) told << Integer.SIZE) | Integer.toUnsignedLong(operation);
                announce(header, (epoch << HEADER_TAG_SHIFT) | modeAndOperation);
                announce(header + Long.BYTES, (epoch << HEADER_OFFSET_BITS) | windowOffset);
            }
        }
    }

    /** False on failure, and if the peer is in another operation. */
    boolean awaitHeader(int peer) {
        if (signals.isAbsent(peer)) {
            return true;
        }
        long header = signals.headerAt(rank, peer, epoch);
        if (signals.isInternode(peer)
                ? !signals.awaitPut(peer, epoch, operation)
                : !awaitArrival(HEADER, header, peer)) {
            return false;
        }
        int theirs = HostMemory.getInt(header);
        if (theirs != operation) {
            fail(Fault.Kind.OUT_OF_STEP, peer, theirs, operation);
        }
        return theirs == operation;
    }

    boolean awaitHeaders() {
        for (int peer = 0; peer < ranks; peer++) {
            if (!awaitHeader(peer)) {
                return false;
            }
        }
        return true;
    }

    /** From a header that has come. */
    int modeOf(int peer) {
        return signals.isAbsent(peer) || signals.isInternode(peer)
                ? 0
                : HostMemory.getInt(signals.headerAt(rank, peer, epoch) + Integer.BYTES) & 0xff;
    }

    /** The tensor that such a header names. */
    long tensorOf(int peer) {
        long word = HostMemory.getLong(signals.headerAt(rank, peer, epoch) + Long.BYTES);
        return resolve(peer, word & ((1L << HEADER_OFFSET_BITS) - 1));
    }

    long resolve(int owner, long offset) {
        guard.hook().working();
        return binding.comm().windows().resolve(owner, offset);
    }

    long routingFor(int peer) {
        return signals.isInternode(peer)
                ? binding.regionAddress() + networkOffset(peer, true)
                : lane.routing().part(peer, rank, epoch);
    }

    long routingFrom(int source) {
        return signals.isInternode(source)
                ? binding.regionAddress() + networkOffset(source, false)
                : lane.routing().part(rank, source, epoch);
    }

    /** One of the counts in a part of the routing buffer. */
    long count(long routing, int index) {
        return routing + layout.countsOffset() + (long) index * Long.BYTES;
    }

    /** The pair of words for a token. */
    long record(long routing, int position) {
        return routing + layout.recordOffset(geometry, position);
    }

    /** The pair for one of its top-k entries. */
    static long entryOf(long record, int k) {
        return record + (1L + k) * BufferLayout.PAIR_BYTES;
    }

    void sendWord(long address, int value) {
        announce(address, (epoch << Integer.SIZE) | Integer.toUnsignedLong(value));
    }

    /** Its value is then the 32 bits at its address. False on failure. */
    boolean awaitWord(int peer, long address) {
        return awaitArrival(ROUTING_WORD, address, peer);
    }

    boolean awaitPair(int peer, long address) {
        return awaitWord(peer, address) && awaitWord(peer, address + Long.BYTES);
    }

    /** To every rank of the node, this one too. */
    void signalRows() {
        for (int peer = 0; peer < ranks; peer++) {
            if (!signals.isAbsent(peer) && !signals.isInternode(peer)) {
                signals.raiseTo(SignalLayout.ROWS, operation, peer, epoch);
            }
        }
    }

    /** Of a peer whose header has come. An internode peer's rows have come with it. */
    boolean awaitRows(int peer) {
        return signals.isInternode(peer) || signals.await(SignalLayout.ROWS, epoch, operation, peer);
    }

    void signalDone() {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank) {
                signals.raiseTo(SignalLayout.DONE, operation, peer, epoch);
            }
        }
    }

    boolean awaitDone(int peer) {
        return peer == rank || signals.await(SignalLayout.DONE, epoch, operation, peer);
    }

    /** A source's part of the staging of {@code owner}. In its own, that is its send buffer. */
    long stagedRow(int owner, int source, int row) {

        return staged(
                owner,
                stagingParts[source] * layout.stagingPartBytes()
                        + (long) row * (stagedBytes - unstagedBytes)
                        - unstagedBytes);
    }

    long markedRow(int owner, int source, int position) {
        return lane.marked().part(owner, source, epoch) + 2L * position * wireBytes;
    }

    /** Where {@code writer} puts its partial sum of a token of {@code owner}. */
    long partialSum(int owner, int writer, int token, int partial, boolean marked) {
        if (maskBarrier != null) {
            return stagedRow(owner, writer, token);
        }
        long offset = ((long) token * partialsPerToken + partial) * stagedBytes;
        return marked ? lane.marked().part(owner, 0, epoch) + offset : staged(owner, offset);
    }

    long networkRow(long buffer, int position) {
        return buffer + layout.networkRowsOffset() + (long) position * wireBytes;
    }

    boolean sendsInternode(int peer) {
        return signals.isInternode(peer) && !signals.isAbsent(peer);
    }

    /** Sends the bytes between two addresses of the network buffer for an internode peer, and then the header. */
    void put(int peer, long from, long to) {
        long source = from - binding.regionAddress();
        long target = networkOffset(rank, false) + (from - routingFor(peer));
        signals.putWithHeader(
                signals.commandTo(peer).put(binding.regionId(), target, source, to - from), epoch, operation);
    }

    private void announce(long address, long word) {
        guard.hook().announcing();
        HostMemory.storeRelease(address, word);
    }

    // From an internode peer, or with masking, a signal has followed everything.
    private boolean awaitArrival(WaitGuard.Look look, long address, int peer) {
        return maskBarrier != null
                || signals.isInternode(peer)
                || guard.awaitArrival(look, address, epoch, operation, peer);
    }

    private static boolean hasTag(long address, long epoch, int shift) {
        return (HostMemory.loadAcquire(address) ^ (epoch << shift)) >>> shift == 0;
    }

    private long staged(int owner, long offset) {
        guard.hook().working();
        return binding.segment().half(owner, epoch) + offset;
    }

    private long networkOffset(int peer, boolean toSend) {
        return ((epoch & 1) ^ (toSend ? 1 : 0)) * networkHalfBytes + peer * layout.networkBufferBytes();
    }
}
