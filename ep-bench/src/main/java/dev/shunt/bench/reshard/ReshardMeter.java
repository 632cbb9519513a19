package dev.shunt.bench.reshard;

import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Replays;
import dev.shunt.bench.timing.Samples;
import dev.shunt.bench.timing.Timer;
import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.reshard.MeshPlacement;
import dev.shunt.checkpoint.internal.reshard.TensorReshard;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.traffic.LinkTraffic;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.BiFunction;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** Times a job's plan on guarded tensors. */
public final class ReshardMeter {
    // Below this, one run is too short to time alone.
    private static final long REPEATED_BYTES = 4L << 30;

    private final ReshardWorkload.Job job;
    private final List<ReshardEntry> entries;
    private final OptionalDouble changed;

    /** The time and the traffic are of all ranks, and the rest this one's. */
    record Timed(Samples time, LinkTraffic.Bytes traffic, long stagingBytes, long launches, long baselineBytes) {}

    /** The bytes are the most on one rank. Only a plan's launches are counted, and only a refit has a baseline. */
    public record Result(Measurement measurement, long stagingBytes, long launches, long baselineBytes) {}

    /** With {@code changed}, it times a refit of that share of the values. */
    public ReshardMeter(ReshardWorkload.Job job, OptionalDouble changed) {
        this.changed = changed;
        this.job = job;
        entries = job.reshards().stream()
                .map(reshard -> entryOf(reshard, changed.orElse(1)))
                .toList();
    }

    /** What all ranks' tensors take, and so about what the floor does, before them. */
    public long bytes() {
        return IntStream.range(0, job.ranks())
                .mapToLong(rank -> entries.stream()
                        .mapToLong(entry ->
                                entry.bytesOn(rank, false) * (changed.isPresent() ? RefitMeter.COPIES_OF_SOURCES : 1)
                                        + entry.bytesOn(rank, true))
                        .sum())
                .sum();
    }

    /** Collective. */
    public Result measure(
            CommunicatorImpl comm, ReshardConfig config, boolean inWindows, Replays replays, boolean validate) {
        int repeats = comm.device().isCuda() && job.bytes() < REPEATED_BYTES ? 10 : 1;
        long movedBytes = leastBytesOf(comm.rank());
        Samples floor;
        try (Stream stream = comm.device().newStream()) {
            floor = new Timer(comm, stream, repeats, replays).timeFloor(movedBytes);
        }
        try (ReshardFixture fixture = new ReshardFixture(
                comm, entries, inWindows ? ReshardFixture.Memory.WINDOWS : ReshardFixture.Memory.PLAIN)) {
            Timer timer = new Timer(comm, fixture.stream(), repeats, replays);
            Timed timed = changed.isPresent()
                    ? RefitMeter.time(timer, fixture, config, validate)
                    : timePlan(timer, fixture, config, validate);
            List<long[]> all =
                    timer.gather(new long[] {movedBytes, timed.stagingBytes, timed.launches, timed.baselineBytes});
            IntFunction<LongStream> each = index -> all.stream().mapToLong(rank -> rank[index]);
            long staging = each.apply(1).max().orElseThrow();
            return new Result(
                    new Measurement(
                            "reshard",
                            staging == 0 ? "direct" : "staged",
                            timed.time,
                            floor,
                            each.apply(0).sum(),
                            timed.traffic),
                    staging,
                    each.apply(2).max().orElseThrow(),
                    each.apply(3).max().orElseThrow());
        }
    }

    private static Timed timePlan(Timer timer, ReshardFixture fixture, ReshardConfig config, boolean validate) {
        try (Resharder resharder = Resharder.create(timer.comm(), config);
                ReshardPlan plan = fixture.plan(resharder).build()) {
            fixture.fillSourcesAtRandom();
            Samples time = timer.time(() -> plan.run(fixture.stream()));
            resharder.checkErrors();
            if (validate) {
                fixture.runInStep(resharder, plan, 1);
            }
            return new Timed(
                    time,
                    new LinkTraffic.Bytes(plan.linkBytes(), plan.networkBytes()),
                    resharder.stagingBytes(),
                    plan.launches(),
                    0);
        }
    }

    /** Each target is written once, and each byte of a tensor read once, whichever replica has it. */
    private long leastBytesOf(int rank) {
        return IntStream.range(0, entries.size())
                .mapToLong(index -> entries.get(index).bytesOn(rank, true)
                        + entries.get(index).bytesOn(rank, false)
                                / job.reshards().get(index).source().replicas())
                .sum();
    }

    private static ReshardEntry entryOf(TensorReshard reshard, double changing) {
        ModelTensor tensor = reshard.tensor();
        GlobalTensor global = reshard.recipe().isPresent()
                ? GlobalTensor.ofValues(tensor.name(), Recipes.elementOf(tensor.dtype()), tensor.lengths())
                : GlobalTensor.ofBits(tensor.name(), tensor.dtype().bytes(), tensor.lengths());
        DType scaleType = tensor.scaled().map(scaled -> scaled.scales().dtype()).orElse(DType.FP32);
        BiFunction<MeshPlacement, DType, Side> side = (placement, dtype) -> Side.from(
                        placement.firstRank(),
                        global.changingBy(changing),
                        dtype,
                        arrayOf(placement.mesh()),
                        arrayOf(placement.placements()))
                .map(local -> local.withScales(scaleType, ScaleLayout.ROW_MAJOR));
        return new ReshardEntry(
                tensor.name(),
                side.apply(reshard.source(), tensor.dtype()),
                side.apply(reshard.target(), reshard.targetType()),
                reshard.blocks(),
                tensor.scaled().isPresent());
    }

    private static int[] arrayOf(List<Integer> values) {
        return values.stream().mapToInt(Integer::intValue).toArray();
    }
}
