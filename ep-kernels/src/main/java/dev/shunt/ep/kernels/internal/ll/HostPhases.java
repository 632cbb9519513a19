package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.HostStep;
import dev.shunt.ep.kernels.internal.Passage;
import dev.shunt.ep.kernels.internal.Route;
import dev.shunt.ep.kernels.internal.RowFormat;
import java.nio.ByteBuffer;

/** What the host's low-latency kernels share: the order of an operation, and its addresses. See {@code ll/step.cuh}. */
abstract class HostPhases extends HostStep {
    final StagingLayout staging;

    // Of the operation in progress.
    long input;
    long output;
    int batch;
    boolean split;

    private final HandleLayout kept;

    HostPhases(Binding binding, RowFormat format) {
        super(binding, format);
        staging = StagingLayout.of(binding);
        kept = HandleLayout.of(geometry);
    }

    /** Writes what peers will read, and signals it. */
    abstract void publish(ByteBuffer arguments);

    /** Runs once every peer is ready. */
    abstract void gather(ByteBuffer arguments);

    /** Runs instead of {@link #gather} after a failure. */
    abstract void giveUp(ByteBuffer arguments);

    @Override
    protected final void run(ByteBuffer arguments) {
        input = Arguments.CARGO.input(arguments);
        output = Arguments.CARGO.output(arguments);
        batch = arguments.getInt(Arguments.BATCH);
        split = sends != completes;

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

    /** With far peers or masking, none does. */
    final boolean lends(int source) {
        return !binding.team().topology().anyFar() && !geometry.config().masking() && Passage.isLent(noteFrom(source));
    }

    /** Once this rank has stopped reading: gives borrowed memory back, and waits for its own. */
    final void settle() {
        for (int source = 0; source < geometry.ranks(); source++) {
            if (lends(source)) {
                binding.signals().exchangeDone(epoch, operation, lends(rank));
                return;
            }
        }
    }

    /** The list that this rank writes for a peer. */
    final long listFor(int peer) {
        return isFar(peer)
                ? binding.regionAddress() + mailbox(geometry.ranks() + peer)
                : staged(peer, rank * staging.listStride());
    }

    final long listFrom(int source) {
        return isFar(source) ? binding.regionAddress() + mailbox(source) : staged(rank, source * staging.listStride());
    }

    final long farRow(long list, int position) {
        return list + staging.listBytes() + (long) position * wireBytes;
    }

    final long stagedRow(int owner, int source, int row) {
        return staged(owner, staging.rowsOffset() + source * staging.mirrorBytes() + (long) row * wireBytes);
    }

    /** Masked ranks get no rows, and add nothing. */
    final int routeOf(int token, int k) {
        int route = HostMemory.getInt(entry(keptRoutes(token), k));
        return route != Route.NONE && isAbsent(Route.rank(route)) ? Route.NONE : route;
    }

    final boolean sendsFar(int peer) {
        return isFar(peer) && !isAbsent(peer);
    }

    /** Sends part of the mailbox for a far peer. */
    final void put(int peer, long offset, long bytes) {
        binding.signals()
                .ring()
                .put(
                        operation,
                        peer,
                        binding.regionId(),
                        mailbox(rank) + offset,
                        mailbox(geometry.ranks() + peer) + offset,
                        bytes);
    }

    private long mailbox(int index) {
        return (epoch & 1) * binding.regionHalfBytes() + index * staging.mailboxBytes();
    }

    final long sourceCount(int source) {
        return entry(binding.kept() + kept.sourceCounts(), source);
    }

    /** From the start of a table of 32-bit values to those of a token. */
    final long entriesOf(int token) {
        return (long) token * topK * Integer.BYTES;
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
