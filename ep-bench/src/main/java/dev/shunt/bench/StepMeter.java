package dev.shunt.bench;

import dev.shunt.ep.internal.Handle;
import dev.shunt.ep.kernels.internal.Strategy;
import dev.shunt.ep.kernels.internal.Traffic;
import dev.shunt.test.harness.Rig;
import dev.shunt.test.harness.Step;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Token;
import java.util.List;

/** Measures dispatch and combine on one loaded batch. Its methods are collective. */
final class StepMeter {
    private final Rig rig;
    private final Step step;
    private final Timer timer;
    private final Strategy strategy;
    private final Traffic traffic;
    private final long movedBytes;
    private final Samples floor;

    StepMeter(Rig rig, Step step, Batch batch, Timer timer) {
        this.rig = rig;
        this.step = step;
        this.timer = timer;
        Handle handle = (Handle) step.handle();
        int rank = rig.communicator().rank();
        List<Token> own = batch.of(rank);
        strategy = handle.strategy();
        traffic = new Traffic(
                handle.geometry(), rank, own.stream().map(Token::ids).toArray(long[][]::new));
        step.load(batch);
        // Combine moves the same rows as dispatch, the other way.
        movedBytes = (own.size() + step.receivedRows()) * handle.geometry().rowBytes();
        floor = timer.timeFloor(movedBytes);
    }

    /** Routing is counted in. */
    Measurement dispatch() {
        Runnable work = () -> {
            step.route(rig.stream());
            step.dispatch(rig.stream());
        };
        return measure("dispatch", strategy.pushesWhole() ? "push" : "pull", work, traffic.dispatchBytes());
    }

    /** Follows {@link #dispatch}. */
    Measurement combine() {
        String path = strategy.lends() ? "window" : "staged";
        return measure("combine", path, () -> step.combine(rig.stream()), traffic.combineBytes(strategy.lends()));
    }

    private Measurement measure(String op, String path, Runnable work, long linkBytes) {
        Samples time = timer.time(work);
        step.checkErrors();
        List<long[]> all =
                timer.gather(new long[] {movedBytes, linkBytes, rig.group().stagingBytes()});
        return new Measurement(
                op,
                path,
                time,
                floor,
                all.stream().mapToLong(rank -> rank[0]).sum(),
                all.stream().mapToLong(rank -> rank[1]).sum(),
                all.stream().mapToLong(rank -> rank[2]).max().orElseThrow());
    }
}
