package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.signal.MarkedWords;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.ep.kernels.internal.host.HostReduce;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** The host half of {@code ll/combine.cuh}. */
final class HostCombine implements Consumer<ByteBuffer> {
    private final HostLaneStep step;
    private final HostHandleMemory kept;
    private final Geometry geometry;
    private final HostReduce reduce;
    private final MarkedWords marked;
    private final long rowBytes;
    private boolean weighted;

    // A partial sum, before it is announced.
    private final ByteBuffer scratch;
    private final long scratchAddress;

    // Of one token: the entry that leads for each rank that it visits, in rank order.
    private final int[] leaders;
    private final boolean compresses;

    HostCombine(LaneBinding lane, boolean extended) {
        geometry = lane.base().geometry();
        step = new HostLaneStep(lane, geometry.combineRows());
        kept = step.kept;
        reduce = new HostReduce(geometry.combineRows(), geometry.topK(), extended);
        marked = new MarkedWords(step.guard, 0);
        rowBytes = geometry.rowBytes();

        scratch = ByteBuffer.allocateDirect(BufferLayout.markedBytes(geometry) == 0 ? 1 : step.wireBytes);
        scratchAddress = NativeHeap.addressOf(scratch);
        HostMemory.prepare(scratchAddress, scratch.capacity());
        leaders = new int[geometry.topK()];
        compresses = geometry.combineRows().codec() != null;
    }

    @Override
    public void accept(ByteBuffer arguments) {
        if (!step.open(arguments, false)) {
            return;
        }
        weighted = arguments.getInt(Arguments.WEIGHTED) != 0;
        kept.useWeightsOf(arguments);
        if (step.sends) {
            send();
        }
        if (step.completes && step.passMaskBarrier() && step.awaitHeaders() && sumTokens(arguments)) {
            exchangeDone();
        }
    }

    private boolean wantsMarked() {
        return Mode.has(kept.summary(HandleLayout.SUMMARY_TRAITS), Mode.WANTS_MARKED);
    }

    private boolean stagesOwnSums() {
        return step.isSplit() || (compresses && step.ranks > 1 && !step.is(Mode.ZERO_COPY));
    }

    private void send() {
        boolean awaited = Mode.has(kept.summary(HandleLayout.SUMMARY_TRAITS), HandleLayout.ANY_SIGNALLED)
                || (stagesOwnSums() && !wantsMarked());
        step.sendHeaders(step.mode | (wantsMarked() ? Mode.WANTS_MARKED : 0));
        if (awaited && step.is(Mode.ZERO_COPY)) {
            step.signalRows();
        }

        int skipped = stagesOwnSums() ? 0 : kept.summary(HandleLayout.SUMMARY_OWN_ARRIVALS);
        for (int arrival = skipped; arrival < kept.summary(HandleLayout.SUMMARY_ARRIVALS); arrival++) {
            if (!step.signals.isAbsent(kept.sourceOf(arrival))) {
                sendFor(arrival);
            }
        }
        if (!awaited || step.is(Mode.ZERO_COPY)) {
            return;
        }
        for (int peer = 0; peer < step.ranks; peer++) {
            if (step.sendsInternode(peer)) {
                long buffer = step.routingFor(peer);
                step.put(peer, step.networkRow(buffer, 0), step.networkRow(buffer, kept.sourceCount(peer)));
            }
        }
        step.signalRows();
    }

    private void sendFor(int arrival) {
        int source = kept.sourceOf(arrival);
        int token = kept.tokenOf(arrival);
        boolean marks = kept.wantsMarked(arrival);
        boolean pushes = marks || !step.is(Mode.ZERO_COPY);
        for (int k = 0; k < geometry.topK(); k++) {
            int slot = kept.outputSlot(arrival, k);
            if (slot >= 0 && pushes) {
                reduce.add(step.input + slot * rowBytes, kept.outputWeight(arrival, k));
            } else if (slot >= 0 && geometry.isExpertMajor()) {
                step.sendWord(slotWord(step.routingFor(source), token, k), slot);
            }
        }
        if (!pushes) {
            return;
        }
        long destination = step.signals.isInternode(source)
                ? step.networkRow(step.routingFor(source), token)
                : step.partialSum(source, step.rank, token, kept.partialOf(arrival), marks);
        reduce.sendPartial(marks ? scratchAddress : destination);
        if (marks) {
            marked.announce(scratchAddress, destination, step.wireBytes);
        }
    }

    /** In the expert-major layout, a source that reads an output is told which rows its tokens became. */
    private long slotWord(long routing, int token, int k) {
        return HostLaneStep.entryOf(step.record(routing, token), k);
    }

    private boolean sumTokens(ByteBuffer arguments) {
        for (int token = 0; token < step.batch; token++) {
            int partials = 0;
            for (int k = 0; k < geometry.topK(); k++) {
                if (Route.leads(kept.route(token, k))) {
                    leaders[Route.partial(kept.route(token, k))] = k;
                    partials++;
                }
            }
            for (int partial = 0; partial < partials; partial++) {
                if (!addPartialSum(token, partial)) {
                    reduce.discard();
                    return false;
                }
            }
            reduce.sumInto(Arguments.TENSORS, arguments, token);
            for (int partial = 0; partial < partials && wantsMarked(); partial++) {
                int peer = Route.rank(kept.route(token, leaders[partial]));
                marked.restore(step.partialSum(step.rank, peer, token, partial, true), step.wireBytes);
            }
        }
        return true;
    }

    private boolean addPartialSum(int token, int partial) {
        int peer = Route.rank(kept.route(token, leaders[partial]));
        if (step.signals.isAbsent(peer)) {
            return true;
        }
        if (peer == step.rank && !stagesOwnSums()) {
            return addRows(token, peer, step.input);
        }
        if (wantsMarked()) {
            long row = step.partialSum(step.rank, peer, token, partial, true);
            reduce.addSent(row);
            return marked.await(row, step.wireBytes, step.epoch, step.operation, peer);
        }
        if (!step.awaitRows(peer)) {
            return false;
        }
        if (Mode.has(step.modeOf(peer), Mode.ZERO_COPY)) {
            return addRows(token, peer, step.tensorOf(peer));
        }
        reduce.addSent(
                step.signals.isInternode(peer)
                        ? step.networkRow(step.routingFrom(peer), kept.slot(token, leaders[partial]))
                        : step.partialSum(step.rank, peer, token, partial, false));
        return true;
    }

    /** Makes a rank's partial sum from its output. */
    private boolean addRows(int token, int owner, long output) {
        for (int k = 0; k < geometry.topK(); k++) {
            int route = kept.route(token, k);
            if (Route.rank(route) != owner || !(geometry.isExpertMajor() || Route.leads(route))) {
                continue;
            }
            int slot = kept.slot(token, k);
            if (geometry.isExpertMajor() && owner != step.rank) {
                long word = slotWord(step.routingFrom(owner), token, k);
                if (!step.awaitWord(owner, word)) {
                    return false;
                }
                slot = HostMemory.getInt(word);
            }
            reduce.add(output + slot * rowBytes, weighted ? kept.weight(token, k) : 1);
        }
        reduce.endPartial();
        return true;
    }

    private void exchangeDone() {
        if (step.is(Mode.WORKSPACE)) {
            return;
        }
        boolean readsOutputs = false;
        for (int peer = 0; peer < step.ranks; peer++) {
            readsOutputs |= peer != step.rank && Mode.has(step.modeOf(peer), Mode.ZERO_COPY) && !wantsMarked();
        }
        if (readsOutputs) {
            step.signalDone();
        }
        for (int peer = 0; peer < step.ranks && step.is(Mode.ZERO_COPY); peer++) {
            if (!Mode.has(step.modeOf(peer), Mode.WANTS_MARKED)) {
                step.awaitDone(peer);
            }
        }
    }
}
