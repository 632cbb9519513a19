package dev.shunt.ep.kernels.internal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.far.Region;
import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** What the host's low-latency kernels share: the order of an operation, and its addresses. See {@code ll/step.cuh}. */
abstract class HostStep implements Consumer<ByteBuffer> {
    final Binding binding;
    final Geometry geometry;
    final int rank;
    final int topK;
    final int rowBytes;
    final StagingLayout staging;

    // Of the operation in progress.
    long input;
    long output;
    long note;
    int operation;
    int batch;
    boolean split;
    long epoch;

    private final HandleLayout kept;

    HostStep(Binding binding) {
        this.binding = binding;
        geometry = binding.geometry();
        rank = binding.team().rank();
        topK = geometry.topK();
        rowBytes = geometry.rowBytes();
        staging = StagingLayout.of(geometry);
        kept = HandleLayout.of(geometry);
    }

    /** Writes what peers will read, and signals it. */
    abstract void publish(ByteBuffer arguments);

    /** Runs once every peer is ready. */
    abstract void gather(ByteBuffer arguments);

    /** Runs instead of {@link #gather} after a failure. */
    abstract void giveUp(ByteBuffer arguments);

    @Override
    public final void accept(ByteBuffer arguments) {
        int phases = arguments.getInt(Arguments.PHASES);
        boolean sends = (phases & Arguments.SEND) != 0;
        boolean completes = (phases & Arguments.COMPLETE) != 0;
        input = arguments.getLong(Arguments.INPUT);
        output = arguments.getLong(Arguments.OUTPUT);
        note = arguments.getLong(Arguments.NOTE);
        operation = arguments.getInt(Arguments.OPERATION);
        batch = arguments.getInt(Arguments.BATCH);
        split = sends != completes;
        epoch = binding.signals().epoch() + (sends ? 1 : 0);

        boolean failed = binding.watch().hasFailed();
        if (sends && !failed) {
            publish(arguments);
        }
        if (completes && !failed && binding.signals().awaitReady(epoch, operation)) {
            gather(arguments);
        } else if (completes) {
            giveUp(arguments);
        }
    }

    final long noteFrom(int source) {
        return source == rank ? note : binding.signals().noteFrom(source, epoch);
    }

    final long staged(int owner, long offset) {
        return binding.segment().addressOf(owner) + (epoch & 1) * StagingLayout.halfBytesOf(binding.segment()) + offset;
    }

    final boolean isFar(int peer) {
        return binding.signals().isFar(peer);
    }

    /** The list that this rank writes for a peer. */
    final long listFor(int peer) {
        return isFar(peer)
                ? mailboxes().address() + mailbox(geometry.ranks() + peer)
                : staged(peer, rank * staging.listBytes());
    }

    final long listFrom(int source) {
        return isFar(source) ? mailboxes().address() + mailbox(source) : staged(rank, source * staging.listBytes());
    }

    final long farRow(long list, int position) {
        return list + staging.listBytes() + (long) position * rowBytes;
    }

    /** Sends part of the mailbox for a far peer. */
    final void put(int peer, long offset, long bytes) {
        binding.signals()
                .ring()
                .put(
                        operation,
                        peer,
                        mailboxes().id(),
                        mailbox(rank) + offset,
                        mailbox(geometry.ranks() + peer) + offset,
                        bytes);
    }

    private Region mailboxes() {
        return requireNonNull(binding.mailboxes());
    }

    private long mailbox(int index) {
        return (epoch & 1) * Arguments.mailboxHalfBytes(binding) + index * staging.mailboxBytes();
    }

    final long sourceCount(int source) {
        return entry(binding.kept() + kept.sourceCounts(), source);
    }

    /** From the start of a table of 32-bit values to those of a token. */
    final long entriesOf(int token) {
        return (long) token * topK * Integer.BYTES;
    }

    /** The {@code k}th 32-bit value from an address. */
    static long entry(long first, int k) {
        return first + (long) k * Integer.BYTES;
    }

    final long keptRoutes(int token) {
        return binding.kept() + entriesOf(token);
    }

    final long keptWeights(int token) {
        return binding.kept() + kept.weights() + entriesOf(token);
    }

    final long ownSlots(int token) {
        return binding.kept() + kept.ownSlots() + entriesOf(token);
    }

    final long arrivals() {
        return binding.kept() + kept.arrivals();
    }

    final long home(int index) {
        return binding.kept() + kept.homes() + (long) index * HandleLayout.HOME.bytes();
    }

    final long keptOutput(int index, int k) {
        return binding.kept() + kept.outputs() + ((long) index * topK + k) * HandleLayout.OUTPUT.bytes();
    }
}
