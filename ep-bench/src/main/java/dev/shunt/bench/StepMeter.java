package dev.shunt.bench;

import dev.shunt.comm.internal.Member;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.far.ProxyNetwork;
import dev.shunt.ep.internal.Group;
import dev.shunt.ep.internal.Handle;
import dev.shunt.ep.kernels.internal.Strategy;
import dev.shunt.ep.kernels.internal.Traffic;
import dev.shunt.test.harness.Rig;
import dev.shunt.test.harness.Step;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Token;
import java.util.List;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;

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
        traffic = new Traffic(handle.geometry(), own.stream().map(Token::ids).toArray(long[][]::new));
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
        return measure(
                "dispatch",
                strategy.pushesWhole() ? "push" : "pull",
                work,
                peer -> traffic.dispatchBytes(peer, linkTo(peer)));
    }

    /** Follows {@link #dispatch}. */
    Measurement combine() {
        String path = strategy.lends() ? "window" : "staged";
        return measure(
                "combine",
                path,
                () -> step.combine(rig.stream()),
                peer -> traffic.combineBytes(peer, linkTo(peer), strategy.lends()));
    }

    private Traffic.Way linkTo(int peer) {
        if (!timer.team().topology().isFar(peer)) {
            return Traffic.Way.MAPPED;
        }
        return timer.team().network("the benchmark") instanceof ProxyNetwork
                ? Traffic.Way.PUT
                : Traffic.Way.FULL_MAILBOX;
    }

    private Measurement measure(String op, String path, Runnable work, IntToLongFunction bytesWith) {
        Team team = timer.team();
        List<Member> members = team.topology().members();
        long linkBytes = IntStream.range(0, team.size())
                .filter(peer -> peer != team.rank())
                .mapToLong(bytesWith)
                .sum();
        long networkBytes = IntStream.range(0, team.size())
                .filter(peer -> !members.get(peer).sharesNodeWith(members.get(team.rank())))
                .mapToLong(bytesWith)
                .sum();
        Samples time = timer.time(work);
        step.checkErrors();
        List<long[]> all = timer.gather(new long[] {
            movedBytes, linkBytes, rig.group().stagingBytes() + ((Group) rig.group()).mailboxBytes(), networkBytes
        });
        return new Measurement(
                op,
                path,
                time,
                floor,
                all.stream().mapToLong(rank -> rank[0]).sum(),
                all.stream().mapToLong(rank -> rank[1]).sum(),
                all.stream().mapToLong(rank -> rank[3]).sum(),
                all.stream().mapToLong(rank -> rank[2]).max().orElseThrow());
    }
}
