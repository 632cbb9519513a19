package dev.shunt.bench.ep;

import dev.shunt.bench.timing.FloorCopy;
import dev.shunt.bench.timing.Gemm;
import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Samples;
import dev.shunt.bench.timing.Slowdowns;
import dev.shunt.bench.timing.Timer;
import dev.shunt.cli.option.Choice;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.traffic.LinkTraffic;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.IntToLongFunction;

/** Measures the operations of a step on one batch. Its methods are collective, and are called in the step's order. */
public final class StepMeter {
    private final Stream stream;
    private final Step step;
    private final AbstractHandle handle;
    private final Timer timer;
    private final LinkTraffic traffic;
    private final long sent;
    private final long received;

    public StepMeter(GroupFixture fixture, Step step, Batch batch, Timer timer) {
        this.step = step;
        this.timer = timer;
        stream = fixture.stream();
        handle = (AbstractHandle) step.handle();
        traffic = step.trafficOf(batch);
        step.loadNoise(batch);
        sent = step.tokens().size(0);
        received = step.receivedRows();
    }

    /** The busiest rank's rows, over the mean of the ranks that can receive any; 1 with no rows. */
    public double imbalance() {
        long[] rows = timer.gather(new long[] {received}).stream()
                .mapToLong(ofRank -> ofRank[0])
                .toArray();
        double mean = (double) Arrays.stream(rows).sum()
                / handle.geometry().roles().receivers().size();
        return mean == 0 ? 1 : Arrays.stream(rows).max().orElseThrow() / mean;
    }

    /** High throughput's. Its floor reads the ids and weights, and writes as much. */
    public Measurement route() {
        long movedBytes = 2 * (step.ids().bytes() + step.weights().bytes());
        Samples floor = timer.timeFloor(movedBytes);
        Samples time = timer.time(() -> handle.route(step.ids(), step.weights(), stream));
        step.route(stream);
        return summed("route", "pull", time, floor, movedBytes, traffic.route());
    }

    /** Low latency's routing is counted in. */
    public Measurement dispatch() {
        Samples floor = timer.timeFloor(dispatchedBytes());
        Samples time = timer.time(this::enqueueDispatch);
        RowPath path = handle.pathOf(Operation.DISPATCH);
        return summed("dispatch", Choice.nameOf(path), time, floor, dispatchedBytes(), traffic.dispatch(path));
    }

    /** By operation. */
    public Map<String, Slowdowns> beside(Gemm gemm, boolean dispatchOnly) {
        Map<String, Slowdowns> slowdowns = new LinkedHashMap<>();
        slowdowns.put("dispatch", Slowdowns.measure(timer, gemm, this::enqueueDispatch));
        if (!dispatchOnly) {
            slowdowns.put("combine", Slowdowns.measure(timer, gemm, () -> step.combine(stream)));
        }
        step.checkErrors();
        return slowdowns;
    }

    private void enqueueDispatch() {
        if (!handle.geometry().isHighThroughput()) {
            step.route(stream);
        }
        step.dispatch(stream);
    }

    public Measurement combine() {
        Samples floor = timer.timeFloor(combinedBytes());
        Samples time = timer.time(() -> step.combine(stream));
        RowPath path = handle.pathOf(Operation.COMBINE);
        return summed("combine", Choice.nameOf(path), time, floor, combinedBytes(), traffic.combine(path));
    }

    /**
     * A whole step, beside two plain copies. The experts are the identity, if what dispatch delivers can be combined.
     *
     * @param layer work to put before dispatch and before combine, whose own time is left out
     */
    public Measurement step(Optional<Runnable> layer) {
        Runnable between = layer.orElse(() -> {});
        double layerMicros = layer.isEmpty()
                ? 0
                : timer.timeMeans(() -> inLayer(between, () -> {}, () -> {})).median();
        Samples floor;
        try (FloorCopy out = new FloorCopy(timer, dispatchedBytes());
                FloorCopy back = new FloorCopy(timer, combinedBytes())) {
            floor = timer.timeMeans(() -> inLayer(between, out::enqueue, back::enqueue));
        }
        if (step.usage().exact()) {
            step.route(stream);
        }
        boolean inPlace = !handle.geometry().dispatchRows().isScaled();
        Samples time =
                timer.time(() -> enqueueStep(between, inPlace ? step.received().tokens() : step.expertOutput()));

        RowPath out = handle.pathOf(Operation.DISPATCH);
        RowPath back = handle.pathOf(Operation.COMBINE);
        return summed(
                "step",
                Choice.nameOf(out) + "+" + Choice.nameOf(back),
                time.less(layerMicros),
                floor.less(layerMicros),
                dispatchedBytes() + combinedBytes(),
                traffic.route().plus(traffic.dispatch(out)).plus(traffic.combine(back)));
    }

    /** Rows that are allocated exactly keep their routing: new routing would have to be waited for. */
    public void enqueueStep(Runnable between, Tensor expertOutput) {
        inLayer(
                between,
                () -> {
                    if (!step.usage().exact()) {
                        step.route(stream);
                    }
                    step.dispatch(stream);
                },
                () -> step.usage().split().combine(handle, expertOutput, step.output(), stream));
    }

    private static void inLayer(Runnable between, Runnable first, Runnable second) {
        List.of(between, first, between, second).forEach(Runnable::run);
    }

    private long dispatchedBytes() {
        RowFormat rows = handle.geometry().dispatchRows();
        return sent * (rows.inputBytes() + (rows.forwards() ? rows.scaleBytes() : 0))
                + received * (rows.outputBytes() + rows.scaleBytes());
    }

    private long combinedBytes() {
        return (sent + received) * handle.geometry().rowBytes();
    }

    /** Times other work that does the same as {@code own}, against the same floor. */
    public Measurement instead(Measurement own, String path, Consumer<Stream> work, LinkTraffic.Bytes linked) {
        Measurement other = summed(own.op(), path, timer.time(() -> work.accept(stream)), own.floor(), 0, linked);
        return new Measurement(own.op(), path, other.time(), own.floor(), own.movedBytes(), other.traffic());
    }

    private Measurement summed(
            String op, String path, Samples time, Samples floor, long moved, LinkTraffic.Bytes linked) {
        step.checkErrors();
        List<long[]> all = timer.gather(new long[] {moved, linked.link(), linked.network()});
        IntToLongFunction sum =
                index -> all.stream().mapToLong(rank -> rank[index]).sum();
        return new Measurement(
                op,
                path,
                time,
                floor,
                sum.applyAsLong(0),
                new LinkTraffic.Bytes(sum.applyAsLong(1), sum.applyAsLong(2)));
    }
}
