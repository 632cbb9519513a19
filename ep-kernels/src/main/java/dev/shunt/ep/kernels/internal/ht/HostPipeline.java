package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;

/** The host kernel of {@code ht/pipeline.cuh}. Its rounds are always single chunks. */
abstract class HostPipeline extends HostHtStep {
    private final int stages;
    private final int channelLimit;
    private final int stagedBytes;
    private final int unstagedBytes;

    HostPipeline(Binding binding, HtLayout layout, RowFormat format) {
        super(binding, layout, format);
        stages = layout.multiNode() ? 3 : 2;
        channelLimit = forwarding.mostChannels();
        stagedBytes = format.stagedBytes();
        unstagedBytes = format.isScaled() ? geometry.unstagedBytes() : 0;
    }

    /** Waits, moves the rows of one stage of one round, and signals. False on failure. */
    abstract boolean turn(ByteBuffer arguments, int stage, int round);

    /** Follows the last turn. */
    void finish(ByteBuffer arguments) {}

    @Override
    final void work(ByteBuffer arguments) {
        if (!fitsPlan(arguments.getInt(Arguments.ROWS))) {
            return;
        }
        if (sends) {
            signals.offer(epoch, arguments.getLong(Arguments.OFFER));
            signals.raiseReady(epoch, operation, header);
        }
        boolean mustDeliver = arguments.getInt(Arguments.MUST_DELIVER) != 0;
        if (completes && (!signals.awaitReady(epoch, operation) || (mustDeliver && !hasOffers()))) {
            return;
        }
        int rounds = HostMemory.getInt(plan.summary(PlanLayout.SUMMARY_ROUNDS));
        for (int tick = 0; tick < rounds + (stages - 1) * chunking.lag(); tick++) {
            for (int stage = 0; stage < stages; stage++) {
                int round = tick - stage * chunking.lag();
                boolean sentEarly = stage == 0 && round < arguments.getInt(Arguments.EARLY_ROUNDS);
                if (round >= 0 && round < rounds && sentEarly != completes && !turn(arguments, stage, round)) {
                    return;
                }
            }
        }
        // The caller gets a zero-copy input back only once every local peer has stopped reading it.
        if (completes && (!TransferFlags.isZeroCopy(header) || awaitOthers(localPeers, SignalLayout.DRAINED, rounds))) {
            finish(arguments);
        }
    }

    private boolean hasOffers() {
        for (int peer : localPeers) {
            if (peer != rank && !offersOutput(peer)) {
                binding.guard().fail(new Fault(Fault.Kind.UNOFFERED, operation, peer, 0, 0));
                return false;
            }
        }
        return true;
    }

    /** Waits until the slot of a round has been read by all of {@code readers}. */
    final boolean awaitSlot(int[] readers, int round) {
        return awaitOthers(readers, SignalLayout.DRAINED, round + 1 - Chunking.SLOTS);
    }

    /** A row in {@code owner}'s staging. The column is the index of a partial sum, or the local rank of a writer. */
    final long stagedRow(int owner, int column, int record) {
        int token = plan.token(record);
        long slot = token / chunking.tokens() % Chunking.SLOTS;
        long row = (slot * channelLimit + plan.channel(record)) * chunking.tokens() + token % chunking.tokens();
        return staged(owner, column * staging.columnBytes() + row * (stagedBytes - unstagedBytes) - unstagedBytes);
    }

    /** Where a row of a round is in a network buffer, or among the node's sums. */
    final long packed(int round, int position) {
        return ((long) round % Chunking.SLOTS * chunking.tokens() + position) * wireBytes;
    }

    /** Sends a round's rows to each internode rank of {@code peers}; {@code counts} is the plan's table of how many. */
    final void send(int[] peers, int[] netBuffersThere, long counts, int round) {
        for (int netBuffer = 0; netBuffer < peers.length; netBuffer++) {
            if (peers[netBuffer] != rank) {
                long rows = HostMemory.getInt(plan.word(counts, (long) round * peers.length + netBuffer));
                put(
                        peers[netBuffer],
                        netBuffer,
                        netBuffersThere[netBuffer],
                        packed(round, 0),
                        rows * wireBytes,
                        round + 1);
            }
        }
    }
}
