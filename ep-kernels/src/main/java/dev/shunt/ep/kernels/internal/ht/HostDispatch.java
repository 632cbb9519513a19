package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.host.HostScatter;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;

/** The host's twin of {@code ht/dispatch.cuh}. */
final class HostDispatch extends HostPipeline {
    private final int localExperts;
    private final HostScatter scatter;

    HostDispatch(Binding binding, HtLayout scheme, RowFormat format) {
        super(binding, scheme, format);
        scatter = new HostScatter(format, Arguments.CARGO);
        localExperts = geometry.localExperts(rank);
    }

    @Override
    boolean turn(ByteBuffer arguments, int stage, int round) {
        scatter.begin(arguments);
        return switch (scheme.anyFar() ? stage : stage + 1) {
            case 0 -> export(round);
            case 1 -> publish(arguments, round);
            default -> gather(arguments, round);
        };
    }

    private boolean export(int round) {
        if (!awaitSlot(forwarders, round)) {
            return false;
        }
        int first = plan.start(PlanLayout.CARRIED, round);
        for (int visit = first; visit < first + chunking.tokensIn(round, batch); visit++) {
            int token = plan.token(visit);
            scatter.fromToken(token);
            for (int k = 0; k < topK; k++) {
                int far = nodeOf(plan.route(visit, k));
                if (far != node && firstLegOn(far, visit) == k) {
                    scatter.toWire(outBox(far) + packed(round, plan.position(token, k)));
                }
            }
        }
        send(forwarders, streamsThere, scheme.plan().exported(), round);
        return true;
    }

    private boolean publish(ByteBuffer arguments, int round) {
        if (!awaitOthers(sources, Signals.FILLED, round + 1) || !awaitSlot(neighbours, round)) {
            return false;
        }
        int end = plan.start(PlanLayout.CARRIED, round + 1);
        for (int visit = plan.start(PlanLayout.CARRIED, round); visit < end; visit++) {
            int stream = plan.stream(visit);
            if (stream == 0) {
                scatter.fromToken(plan.token(visit));
            } else {
                scatter.fromWire(inBox(stream) + packed(round, plan.via(visit)));
            }
            receive(arguments, visit, true);
            if (stream != 0 || !TransferFlags.isLent(note)) {
                passOn(visit);
            }
        }
        tellOthers(neighbours, Signals.FILLED, round + 1);
        tellOthers(sources, Signals.DRAINED, round + 1);
        return true;
    }

    private void passOn(int visit) {
        boolean inOutbox = false;
        for (int k = 0; k < topK; k++) {
            int target = plan.rankWithRow(visit, k);
            if (target == rank || !plan.leads(visit, k)) {
                continue;
            }
            if (isDelivered(rank, target)) {
                long offered = resolve(target, binding.signals().offerFrom(target, epoch));
                scatter.toSlot(offered, plan.slot(visit, k));
            } else if (TransferFlags.isPushed(note) || !inOutbox) {
                scatter.toWire(stagedFor(rank, target, visit));
                inOutbox = true;
            }
        }
    }

    private boolean gather(ByteBuffer arguments, int round) {
        if (!awaitOthers(neighbours, Signals.FILLED, round + 1)) {
            return false;
        }
        int end = plan.start(PlanLayout.ARRIVING, round + 1);
        for (int visit = plan.start(PlanLayout.ARRIVING, round); visit < end; visit++) {
            int agent = plan.via(visit);
            if (plan.stream(visit) == 0 && TransferFlags.isLent(noteFrom(agent))) {
                scatter.fromLent(resolve(agent, noteFrom(agent)), lentScales(agent), plan.token(visit));
            } else {
                scatter.fromWire(stagedFor(agent, rank, visit));
            }
            receive(arguments, visit, !isDelivered(agent, rank));
        }
        tellOthers(neighbours, Signals.DRAINED, round + 1);
        return true;
    }

    /** Whether an agent writes straight into the output of a neighbour. */
    private boolean isDelivered(int agent, int target) {
        return TransferFlags.isDirect(noteFrom(agent))
                && binding.signals().offerFrom(target, epoch) != WindowTable.NO_PLACE;
    }

    private long stagedFor(int agent, int target, int visit) {
        int column = StagingLayout.isMirrored(geometry) ? rails.seatOf(agent) : 0;
        return stagedRow(TransferFlags.isPushed(noteFrom(agent)) ? target : agent, column, visit);
    }

    /** Fills this rank's slots for a token. An agent may have written the row already. */
    private void receive(ByteBuffer arguments, int visit, boolean needsRow) {
        for (int k = 0; k < topK; k++) {
            if (plan.rankWithRow(visit, k) != rank || !(geometry.isExpertMajor() || plan.leads(visit, k))) {
                continue;
            }
            int slot = plan.slot(visit, k);
            if (needsRow) {
                scatter.toSlot(output, slot);
            }
            if (geometry.isExpertMajor()) {
                Arguments.LABELS.write(arguments, slot, -1, plan.weight(visit, k));
            } else {
                labelFlatRow(arguments, visit, slot);
            }
        }
    }

    private void labelFlatRow(ByteBuffer arguments, int visit, long slot) {
        for (int k = 0; k < topK; k++) {
            boolean here = plan.rankWithRow(visit, k) == rank;
            int expert = here ? Route.localExpert(plan.route(visit, k)) : -1;
            Arguments.LABELS.write(arguments, slot * topK + k, expert, here ? plan.weight(visit, k) : 0);
        }
    }

    /** Fills what no token does: the padding of each expert's rows, or the ids past the total. */
    @Override
    void finish(ByteBuffer arguments) {
        if (!geometry.isExpertMajor()) {
            long entries = (long) arguments.getInt(Arguments.ROWS) * topK;
            for (long index = (long) receivedRows() * topK; index < entries; index++) {
                Arguments.LABELS.write(arguments, index, -1, 0);
            }
            return;
        }
        PlanLayout layout = scheme.plan();
        for (int expert = 0; expert < localExperts; expert++) {
            int offset = HostMemory.getInt(plan.word(layout.offsets(), expert));
            int end = offset + HostMemory.getInt(plan.word(layout.paddedCounts(), expert));
            for (int slot = offset + HostMemory.getInt(plan.word(layout.counts(), expert)); slot < end; slot++) {
                scatter.clear(slot);
                Arguments.LABELS.write(arguments, slot, -1, 0);
            }
        }
    }
}
