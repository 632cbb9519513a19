package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.signal.MarkedWords;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.ep.kernels.internal.host.HostRouter;
import dev.shunt.ep.kernels.internal.host.HostScatter;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The host half of {@code ll/dispatch_send.cuh}. */
final class HostSender {
    private final HostLaneStep step;
    private final Geometry geometry;
    private final HostRouter router;
    private final HostScatter scatter;
    private final HostTokenRecord record;
    private final MarkedWords marked;
    private final int rankBuckets;

    // A row on the wire, before it is announced.
    private final ByteBuffer scratch;
    private final long scratchAddress;

    // For each bucket: this rank's tokens so far, and those of the lower sources.
    private final int[] counts;
    private final int[] lower;
    private boolean mustDeliver;

    HostSender(HostLaneStep step) {
        this.step = step;
        geometry = step.geometry;
        RowFormat format = geometry.dispatchRows();
        router = new HostRouter(geometry, step.placement::routeOf);
        scatter = new HostScatter(format, Arguments.TENSORS);
        record = new HostTokenRecord(step);
        marked = new MarkedWords(step.guard, step.wireBytes);
        rankBuckets = geometry.rankBuckets();
        scratch = ByteBuffer.allocateDirect(BufferLayout.markedBytes(geometry) == 0 ? 1 : step.wireBytes);
        scratchAddress = NativeHeap.addressOf(scratch);
        HostMemory.prepare(scratchAddress, scratch.capacity());
        counts = new int[step.ranks * rankBuckets];
        lower = new int[counts.length];
    }

    /** False on failure. */
    boolean run(ByteBuffer arguments) {
        step.sendHeaders(step.mode);
        if (step.is(Mode.ZERO_COPY)) {
            step.signals.offer(step.epoch, arguments.getLong(Arguments.SCALES_OFFER));
            step.signalRows();
        }

        // Count the batch, and send the counts.
        Arrays.fill(counts, 0);
        for (int token = 0; token < step.batch; token++) {
            if (Arguments.TOP_K.isSet(arguments)) {
                keepRoutes(arguments, token);
            }
            count(token);
        }
        sendCounts();
        mustDeliver = arguments.getInt(Arguments.MUST_DELIVER) != 0;
        if (needsOffers() && !(step.awaitHeaders() && hasOffers() && sumLowerSources())) {
            return false;
        }

        // Send each token to each rank that it visits.
        Arrays.fill(counts, 0);
        scatter.begin(arguments);
        for (int token = 0; token < step.batch; token++) {
            sendToken(arguments, token);
        }
        if (!step.is(Mode.MARKED | Mode.ZERO_COPY)) {
            putInternode();
            step.signalRows();
        }
        return true;
    }

    private void keepRoutes(ByteBuffer arguments, int token) {
        router.read(Arguments.TOP_K, arguments, token, step.guard, step.operation);
        for (int k = 0; k < geometry.topK(); k++) {
            step.kept.setRoute(token, k, router.route(k), router.weight(k));
            if (geometry.isExpertMajor()) {
                step.kept.setFirst(token, k, router.first(k));
            }
        }
    }

    private void count(int token) {
        for (int k = 0; k < geometry.topK(); k++) {
            int route = step.kept.route(token, k);
            if (Route.leads(route)) {
                counts[Route.rank(route) * rankBuckets]++;
            }
            if (route != Route.NONE && geometry.isExpertMajor()) {
                counts[bucketOf(route)]++;
            }
        }
    }

    private int bucketOf(int route) {
        return Route.rank(route) * rankBuckets + 1 + Route.localExpert(route);
    }

    private void sendCounts() {
        for (int peer = 0; peer < step.ranks; peer++) {
            int first = step.sharesCounts() ? 0 : peer * rankBuckets;
            int words = step.sharesCounts() ? counts.length : rankBuckets;
            for (int index = 0; index < words && !step.signals.isAbsent(peer); index++) {
                step.sendWord(step.count(step.routingFor(peer), index), counts[first + index]);
            }
        }
    }

    private boolean needsOffers() {
        return step.is(Mode.DIRECT) && (geometry.isExpertMajor() || !step.is(Mode.WORKSPACE) || mustDeliver);
    }

    private boolean hasOffers() {
        for (int peer = 0; mustDeliver && peer < step.ranks; peer++) {
            if (!Mode.has(step.modeOf(peer), Mode.OFFERS_OUTPUT)) {
                step.fail(Fault.Kind.UNOFFERED, peer, 0, 0);
                return false;
            }
        }
        return true;
    }

    private boolean sumLowerSources() {
        Arrays.fill(lower, 0);
        for (int source = 0; source < step.rank && geometry.isExpertMajor(); source++) {
            for (int bucket = 0; bucket < lower.length; bucket++) {
                long word = step.count(step.routingFrom(source), bucket);
                if (!step.awaitWord(source, word)) {
                    return false;
                }
                lower[bucket] += HostMemory.getInt(word);
            }
        }
        return true;
    }

    private void sendToken(ByteBuffer arguments, int token) {
        boolean inSendBuffer = false;
        for (int k = 0; k < geometry.topK(); k++) {
            int route = step.kept.route(token, k);
            int target = Route.rank(route);
            if (!Route.leads(route) || step.signals.isAbsent(target)) {
                continue;
            }
            int position = counts[target * rankBuckets]++;
            describe(token, route, position);
            scatter.fromToken(token);
            if (target == step.rank && step.is(Mode.DELIVERS_OWN)) {
                record.keep(arguments, position, target, position, lower, target * rankBuckets + 1);
                deliver(target, position, Arguments.TENSORS.output(arguments));
                continue;
            }
            record.send(target, position);
            if (step.signals.isInternode(target)) {
                scatter.toWire(step.networkRow(step.routingFor(target), position));
            } else if (step.is(Mode.PULLED) && !inSendBuffer) {
                scatter.toWire(step.stagedRow(step.rank, step.rank, token));
                inSendBuffer = true;
            } else if (!step.is(Mode.PULLED | Mode.ZERO_COPY)) {
                push(target, position);
            }
        }
    }

    /** Fills the record of a token for the rank of {@code leader}. */
    private void describe(int token, int leader, int position) {
        int target = Route.rank(leader);
        record.begin(token, Route.partial(leader));
        for (int k = 0; k < geometry.topK(); k++) {
            int route = step.kept.route(token, k);
            if (Route.rank(route) == target) {
                int index = geometry.isExpertMajor() ? counts[bucketOf(route)]++ : 0;
                record.add(k, Route.localExpert(route), index, step.kept.weight(token, k));
                int first = step.signals.isInternode(target) ? 0 : step.senderIndexOf(step.rank) * step.groupRows;
                step.kept.setSlot(token, k, first + position);
            }
        }
    }

    private void push(int peer, int position) {
        if (step.is(Mode.MARKED)) {
            scatter.toWire(scratchAddress);
            marked.announce(scratchAddress, step.markedRow(peer, step.rank, position), step.wireBytes);
        } else if (step.is(Mode.DIRECT) && !needsOffers()) {
            deliver(peer, position, step.resolve(peer, step.windowOffset));
        } else if (step.is(Mode.DIRECT) && Mode.has(step.modeOf(peer), Mode.OFFERS_OUTPUT)) {
            deliver(peer, position, step.tensorOf(peer));
        } else {
            scatter.toWire(step.stagedRow(peer, step.rank, position));
        }
    }

    /** Writes the token to each of its rows in a rank's output. A peer lays out its scales itself, from staging. */
    private void deliver(int target, int position, long output) {
        for (int k = 0; k < geometry.topK(); k++) {
            if (!record.isRow(k)) {
                continue;
            }
            int slot = record.slot(k, step.rank, position, lower, target * rankBuckets + 1);
            if (target == step.rank) {
                scatter.toSlot(slot);
            } else {
                scatter.toPeer(output, slot, step.stagedRow(target, step.rank, position));
            }
        }
    }

    private void putInternode() {
        for (int peer = 0; peer < step.ranks; peer++) {
            if (step.sendsInternode(peer)) {
                long buffer = step.routingFor(peer);
                int tokens = counts[peer * rankBuckets];
                step.put(peer, step.record(buffer, tokens - 1), step.networkRow(buffer, tokens));
            }
        }
    }
}
