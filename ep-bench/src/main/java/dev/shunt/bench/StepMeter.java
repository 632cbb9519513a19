package dev.shunt.bench;

import dev.shunt.device.Stream;
import dev.shunt.ep.internal.Handle;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.Traffic;
import dev.shunt.test.EpOptions;
import dev.shunt.test.harness.Rig;
import dev.shunt.test.harness.Step;
import dev.shunt.test.reference.Batch;
import java.util.List;
import java.util.function.IntToLongFunction;

/** Measures the operations of a step on one batch. Its methods are collective, and are called in the step's order. */
final class StepMeter {
    private final Stream stream;
    private final Step step;
    private final Handle handle;
    private final Timer timer;
    private final Traffic traffic;
    private final long rowBytes;
    private final Samples rowFloor;

    StepMeter(Rig rig, Step step, Batch batch, Timer timer) {
        this.step = step;
        this.timer = timer;
        stream = rig.stream();
        handle = (Handle) step.handle();
        traffic = step.trafficOf(batch);
        step.load(batch);
        // Combine moves the same rows as dispatch, the other way.
        rowBytes = (step.tokens().size(0) + step.receivedRows())
                * handle.geometry().rowBytes();
        rowFloor = timer.timeFloor(rowBytes);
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
        Samples time = timer.time(() -> {
            if (!handle.geometry().isHighThroughput()) {
                step.route(stream);
            }
            step.dispatch(stream);
        });
        String path = EpOptions.nameOf(handle.pathOf(Operation.DISPATCH));
        return summed("dispatch", path, time, rowFloor, rowBytes, traffic.dispatch());
    }

    Measurement combine() {
        Samples time = timer.time(() -> step.combine(stream));
        RowPath path = handle.pathOf(Operation.COMBINE);
        return summed("combine", EpOptions.nameOf(path), time, rowFloor, rowBytes, traffic.combine(path));
    }

    private Measurement summed(String op, String path, Samples time, Samples floor, long moved, Traffic.Bytes sent) {
        step.checkErrors();
        List<long[]> all = timer.gather(new long[] {moved, sent.link(), sent.network()});
        IntToLongFunction sum =
                index -> all.stream().mapToLong(rank -> rank[index]).sum();
        return new Measurement(
                op, path, time, floor, sum.applyAsLong(0), new Traffic.Bytes(sum.applyAsLong(1), sum.applyAsLong(2)));
    }
}
