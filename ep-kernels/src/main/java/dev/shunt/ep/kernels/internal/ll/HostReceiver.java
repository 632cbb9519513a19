package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.signal.MarkedWords;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.host.HostScatter;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The host half of {@code ll/dispatch_recv.cuh}. */
final class HostReceiver {
    private final HostLaneStep step;
    private final Geometry geometry;
    private final HostScatter scatter;
    private final HostTokenRecord record;
    private final MarkedWords marked;
    private final boolean forwards;
    private final int columns;
    private final int groups;
    private final int[] senders;

    // As [source][column], and with a row for the totals: what the lower sources send in all, and to each expert.
    private final int[] before;

    HostReceiver(HostLaneStep step) {
        this.step = step;
        geometry = step.geometry;
        scatter = new HostScatter(geometry.dispatchRows(), Arguments.TENSORS);
        record = new HostTokenRecord(step);
        marked = new MarkedWords(step.guard, step.wireBytes);
        forwards = geometry.dispatchRows().forwards();
        columns = geometry.rankBuckets();
        groups = geometry.groups(step.rank);
        senders =
                geometry.roles().senders().stream().mapToInt(Integer::intValue).toArray();
        before = new int[(step.ranks + 1) * columns];
    }

    /** False on failure. */
    boolean run(ByteBuffer arguments) {
        // Learn what each source sends, and how.
        if (!step.awaitHeaders() || !sumCounts()) {
            return false;
        }
        summarize(arguments);

        // Read the records and move the rows, starting with this rank's own.
        scatter.begin(arguments);
        int arrival = 0;
        int modes = 0;
        for (int windowOffset = 0; windowOffset < step.ranks; windowOffset++) {
            int source = (step.rank + windowOffset) % step.ranks;
            if (!(windowOffset == 0 && step.is(Mode.DELIVERS_OWN)) && !receiveFrom(arguments, source, arrival)) {
                return false;
            }
            arrival += sentBy(source);
            modes |= step.modeOf(source);
        }

        // Wait until the peers have read this rank's rows.
        if (Mode.has(modes, Mode.ZERO_COPY)) {
            step.signalDone();
        }
        for (int peer = 0; peer < step.ranks && step.is(Mode.ZERO_COPY); peer++) {
            step.awaitDone(peer);
        }
        return true;
    }

    /** After a failure the counts are zero, so that the caller's kernels have nothing to do. */
    void countNothing(ByteBuffer arguments) {
        if (arguments.getLong(Arguments.COUNTS) != 0) {
            HostMemory.clear(arguments.getLong(Arguments.COUNTS), (long) groups * Integer.BYTES);
        }
    }

    private boolean sumCounts() {
        Arrays.fill(before, 0, columns, 0);
        int first = step.sharesCounts() ? step.rank * columns : 0;
        for (int source = 0; source < step.ranks; source++) {
            for (int column = 0; column < columns; column++) {
                long word = step.count(step.routingFrom(source), first + column);
                if (!step.awaitWord(source, word)) {
                    return false;
                }
                int count = step.signals.isAbsent(source) ? 0 : HostMemory.getInt(word);
                before[(source + 1) * columns + column] = before[source * columns + column] + count;
            }
        }
        return true;
    }

    private int sentBy(int source) {
        return before[(source + 1) * columns] - before[source * columns];
    }

    private void summarize(ByteBuffer arguments) {
        int traits = step.mode & Mode.WANTS_MARKED;
        for (int source = 0; source < step.ranks; source++) {
            if (source != step.rank && !Mode.has(step.modeOf(source), Mode.WANTS_MARKED)) {
                traits |= HandleLayout.ANY_SIGNALLED;
            }
            step.kept.setSourceCount(source, sentBy(source));
        }
        int totals = step.ranks * columns;
        step.kept.setSummary(before[totals], sentBy(step.rank), step.batch, traits);
        long counts = arguments.getLong(Arguments.COUNTS);
        for (int group = 0; group < groups; group++) {
            int count = geometry.isExpertMajor() ? before[totals + 1 + group] : sentBy(senders[group]);
            if (counts != 0) {
                HostMemory.putInt(counts + (long) group * Integer.BYTES, count);
            }
            if (!geometry.isExpertMajor()) {
                clearIdsPastCount(arguments, group, count);
            }
        }
    }

    private void clearIdsPastCount(ByteBuffer arguments, int group, int count) {
        long first = (long) group * geometry.maxTokens();
        long end = (first + geometry.maxTokens()) * geometry.topK();
        for (long index = (first + count) * geometry.topK(); index < end; index++) {
            Arguments.RECEIVED_TOP_K.write(arguments, index, -1, 0);
        }
    }

    private boolean receiveFrom(ByteBuffer arguments, int source, int firstArrival) {
        int mode = step.modeOf(source);
        boolean isMarked = Mode.has(mode, Mode.MARKED);
        boolean delivered = Mode.has(mode, Mode.DIRECT) && step.is(Mode.OFFERS_OUTPUT);
        if (!isMarked && (delivered || sentBy(source) > 0) && !step.awaitRows(source)) {
            return false;
        }
        int firstExpert = source * columns + 1;
        for (int position = 0; position < sentBy(source); position++) {
            if (!record.receive(source, position) || !locate(source, mode, position)) {
                return false;
            }
            record.keep(arguments, firstArrival + position, source, position, before, firstExpert);
            for (int k = 0; k < geometry.topK(); k++) {
                if (record.isRow(k) && delivered) {
                    scatter.scalesToSlot(record.slot(k, source, position, before, firstExpert));
                } else if (record.isRow(k)) {
                    scatter.toSlot(record.slot(k, source, position, before, firstExpert));
                }
            }
            if (isMarked) {
                marked.restore(step.markedRow(step.rank, source, position), step.wireBytes);
            }
        }
        return true;
    }

    /** False if the row is marked, and has not come. */
    private boolean locate(int source, int mode, int position) {
        if (Mode.has(mode, Mode.MARKED)) {
            long row = step.markedRow(step.rank, source, position);
            scatter.fromWire(row);
            return marked.await(row, step.wireBytes, step.epoch, step.operation, source);
        }
        if (step.signals.isInternode(source)) {
            scatter.fromWire(step.networkRow(step.routingFrom(source), position));
        } else if (Mode.has(mode, Mode.ZERO_COPY)) {
            long scales = forwards ? step.resolve(source, step.signals.offerFrom(source, step.epoch)) : 0;
            scatter.fromPeerInput(step.tensorOf(source), scales, record.token());
        } else if (Mode.has(mode, Mode.PULLED)) {
            scatter.fromWire(step.stagedRow(source, source, record.token()));
        } else {
            scatter.fromWire(step.stagedRow(step.rank, source, position));
        }
        return true;
    }
}
