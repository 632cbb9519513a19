package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.host.HostReduce;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The host's twin of {@code ht/combine.cuh}. */
final class HostCombine extends HostPipeline {
    private final HostReduce reduce;
    private final int[] boxesAtSources;
    private boolean weighted;

    HostCombine(Binding binding, HtLayout scheme, RowFormat format) {
        super(binding, scheme, format);
        reduce = new HostReduce(format, topK);
        boxesAtSources = Arrays.stream(sources).map(source -> node).toArray();
    }

    @Override
    boolean turn(ByteBuffer arguments, int stage, int round) {
        weighted = arguments.getInt(Arguments.WEIGHTED) != 0;
        return switch (stage) {
            case 0 -> pushShares(round);
            case 1 -> sumNode(round);
            default -> sumNodes(round);
        };
    }

    private boolean pushShares(int round) {
        if (!awaitSlot(neighbours, round)) {
            return false;
        }
        int end = plan.start(PlanLayout.ARRIVING, round + 1);
        for (int visit = plan.start(PlanLayout.ARRIVING, round); visit < end && !TransferFlags.isLent(note); visit++) {
            int leader = leaderOn(rank, visit);
            if (leader >= 0) {
                addRows(visit, rank, input);
                reduce.sendShare(stagedRow(plan.via(visit), Route.share(plan.route(visit, leader)), visit));
            }
        }
        tellOthers(neighbours, Signals.FILLED, round + 1);
        return true;
    }

    private boolean sumNode(int round) {
        if (!awaitOthers(neighbours, Signals.FILLED, round + 1) || !awaitSlot(sources, round)) {
            return false;
        }
        int end = plan.start(PlanLayout.CARRIED, round + 1);
        for (int visit = plan.start(PlanLayout.CARRIED, round); visit < end; visit++) {
            for (int neighbour : neighbours) {
                addShareOf(neighbour, visit);
            }
            if (plan.stream(visit) != 0) {
                reduce.sendSum(outBox(plan.stream(visit)) + packed(round, plan.via(visit)));
            } else if (scheme.anyFar()) {
                reduce.sendSum(nodeSum(round, plan.token(visit)));
            } else {
                reduce.sumInto(rowOf(output, plan.token(visit)));
            }
        }
        tellOthers(neighbours, Signals.DRAINED, round + 1);
        send(sources, boxesAtSources, scheme.plan().imported(), round);
        return true;
    }

    private boolean sumNodes(int round) {
        if (!awaitOthers(forwarders, Signals.FILLED, round + 1)) {
            return false;
        }
        int first = plan.start(PlanLayout.CARRIED, round);
        for (int visit = first; visit < first + chunking.tokensIn(round, batch); visit++) {
            int token = plan.token(visit);
            for (int far = 0; far < forwarders.length; far++) {
                int k = firstLegOn(far, visit);
                if (k >= 0) {
                    reduce.addSent(
                            far == node ? nodeSum(round, token) : inBox(far) + packed(round, plan.position(token, k)));
                }
            }
            reduce.sumInto(rowOf(output, token));
        }
        tellOthers(forwarders, Signals.DRAINED, round + 1);
        return true;
    }

    private void addShareOf(int neighbour, int visit) {
        int leader = leaderOn(neighbour, visit);
        if (leader < 0) {
            return;
        }
        if (neighbour == rank || TransferFlags.isLent(noteFrom(neighbour))) {
            addRows(visit, neighbour, neighbour == rank ? input : resolve(neighbour, noteFrom(neighbour)));
            reduce.endShare();
        } else {
            reduce.addSent(stagedRow(rank, Route.share(plan.route(visit, leader)), visit));
        }
    }

    private void addRows(int visit, int owner, long rows) {
        for (int k = 0; k < topK; k++) {
            if (plan.rankWithRow(visit, k) == owner && (geometry.isExpertMajor() || plan.leads(visit, k))) {
                reduce.add(rowOf(rows, plan.slot(visit, k)), weighted ? plan.weight(visit, k) : 1);
            }
        }
    }

    /** The first leg that has a row on a rank, or -1. */
    private int leaderOn(int owner, int visit) {
        for (int k = 0; k < topK; k++) {
            if (plan.rankWithRow(visit, k) == owner) {
                return k;
            }
        }
        return -1;
    }

    // Where the sum over this rank's own node waits for the others.
    private long nodeSum(int round, int token) {
        return staged(rank, staging.nodeSumsOffset() + packed(round, token % chunking.tokens()));
    }

    private long rowOf(long rows, int index) {
        return rows + (long) index * rowBytes;
    }
}
