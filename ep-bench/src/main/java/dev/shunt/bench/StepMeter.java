package dev.shunt.bench;

import dev.shunt.device.Stream;
import dev.shunt.ep.internal.Handle;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowFormat;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.Traffic;
import dev.shunt.test.EpOptions;
import dev.shunt.test.harness.Rig;
import dev.shunt.test.harness.Step;
import dev.shunt.test.reference.Batch;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.IntToLongFunction;

/** Measures the operations of a step on one batch. Its methods are collective, and are called in the step's order. */
final class StepMeter {
    private final Stream stream;
    private final Step step;
    private final Handle handle;
    private final Timer timer;
    private final Traffic traffic;
    private final long sent;
    private final long received;

    StepMeter(Rig rig, Step step, Batch batch, Timer timer) {
        this.step = step;
        this.timer = timer;
        stream = rig.stream();
        handle = (Handle) step.handle();
        traffic = step.trafficOf(batch);
        step.loadNoise(batch);
        sent = step.tokens().size(0);
        received = step.receivedRows();
    }

    /** High throughput's. Its floor reads the ids and weights, and writes as much. */
    Measurement route() {
        long movedBytes = 2 * (step.ids().bytes() + step.weights().bytes());
        Samples floor = timer.timeFloor(movedBytes);
        Samples time = timer.time(() -> handle.route(step.ids(), step.weights(), stream));
        step.route(stream);
        return summed("route", "pull", time, floor, movedBytes, traffic.route());
    }

    /** Low latency's routing is counted in. */
    Measurement dispatch() {
        RowFormat rows = handle.geometry().dispatchRows();
        long movedBytes = sent * (rows.inputBytes() + (rows.forwards() ? rows.scaleBytes() : 0))
                + received * (rows.outputBytes() + rows.scaleBytes());
        Samples floor = timer.timeFloor(movedBytes);
        Samples time = timer.time(() -> {
            if (!handle.geometry().isHighThroughput()) {
                step.route(stream);
            }
            step.dispatch(stream);
        });
        String path = EpOptions.nameOf(handle.pathOf(Operation.DISPATCH));
        return summed("dispatch", path, time, floor, movedBytes, traffic.dispatch());
    }

    Measurement combine() {
        long movedBytes = (sent + received) * handle.geometry().rowBytes();
        Samples floor = timer.timeFloor(movedBytes);
        Samples time = timer.time(() -> step.combine(stream));
        RowPath path = handle.pathOf(Operation.COMBINE);
        return summed("combine", EpOptions.nameOf(path), time, floor, movedBytes, traffic.combine(path));
    }

    /** Times other work that does the same as {@code own}, against the same floor. */
    Measurement instead(Measurement own, String path, Consumer<Stream> work, Traffic.Bytes linked) {
        Measurement other = summed(own.op(), path, timer.time(() -> work.accept(stream)), own.floor(), 0, linked);
        return new Measurement(own.op(), path, other.time(), own.floor(), own.movedBytes(), other.traffic());
    }

    private Measurement summed(String op, String path, Samples time, Samples floor, long moved, Traffic.Bytes linked) {
        step.checkErrors();
        List<long[]> all = timer.gather(new long[] {moved, linked.link(), linked.network()});
        IntToLongFunction sum =
                index -> all.stream().mapToLong(rank -> rank[index]).sum();
        return new Measurement(
                op, path, time, floor, sum.applyAsLong(0), new Traffic.Bytes(sum.applyAsLong(1), sum.applyAsLong(2)));
    }
}
