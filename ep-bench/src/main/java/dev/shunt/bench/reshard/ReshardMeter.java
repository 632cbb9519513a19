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
import java.util.function.BiFunction;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** Times a job's plan on guarded tensors. */
public final class ReshardMeter {
    // Below this, one run is too short to time alone.
    private static final long REPEATED_BYTES = 4L << 30;

    private final ReshardWorkload.Job job;
    private final List<ReshardEntry> errands;

    /** The bytes are the most on one rank. */
    public record Result(Measurement measurement, long stagingBytes, long launches) {}

    public ReshardMeter(ReshardWorkload.Job job) {
        this.job = job;
        errands = job.journeys().stream().map(ReshardMeter::errandOf).toList();
    }

    /** What all ranks' tensors take, and so about what the floor does, before them. */
    public long bytes() {
        return IntStream.range(0, job.ranks())
                .mapToLong(rank -> errands.stream()
                        .mapToLong(errand -> errand.bytesOn(rank, false) + errand.bytesOn(rank, true))
                        .sum())
                .sum();
    }

    /** Collective. */
    public Result measure(
            CommunicatorImpl team, ReshardConfig config, boolean inWindows, Replays replays, boolean validate) {
        int repeats = team.device().isCuda() && job.bytes() < REPEATED_BYTES ? 10 : 1;
        long movedBytes = leastBytesOf(team.rank());
        Samples floor;
        try (Stream stream = team.device().newStream()) {
            floor = new Timer(team, stream, repeats, replays).timeFloor(movedBytes);
        }
        try (ReshardFixture trial = new ReshardFixture(
                        team, errands, inWindows ? ReshardFixture.Memory.WINDOWS : ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(team, config);
                ReshardPlan plan = trial.plan(resharder).build()) {
            Timer timer = new Timer(team, trial.stream(), repeats, replays);
            trial.fillSourcesAtRandom();
            Samples time = timer.time(() -> plan.run(trial.stream()));
            resharder.checkErrors();
            if (validate) {
                trial.runInStep(resharder, plan, 1);
            }
            List<long[]> all = timer.gather(new long[] {movedBytes, resharder.stagingBytes(), plan.launches()});
            IntFunction<LongStream> each = index -> all.stream().mapToLong(rank -> rank[index]);
            long staging = each.apply(1).max().orElseThrow();
            LinkTraffic.Bytes traffic = new LinkTraffic.Bytes(plan.linkBytes(), plan.networkBytes());
            return new Result(
                    new Measurement(
                            "reshard",
                            staging == 0 ? "direct" : "staged",
                            time,
                            floor,
                            each.apply(0).sum(),
                            traffic),
                    staging,
                    each.apply(2).max().orElseThrow());
        }
    }

    /** Each target is written once, and each byte of a tensor read once, whichever replica has it. */
    private long leastBytesOf(int rank) {
        return IntStream.range(0, errands.size())
                .mapToLong(index -> errands.get(index).bytesOn(rank, true)
                        + errands.get(index).bytesOn(rank, false)
                                / job.journeys().get(index).source().replicas())
                .sum();
    }

    private static ReshardEntry errandOf(TensorReshard journey) {
        ModelTensor tensor = journey.tensor();
        GlobalTensor global = journey.recipe().isPresent()
                ? GlobalTensor.ofValues(tensor.name(), Recipes.elementOf(tensor.dtype()), tensor.lengths())
                : GlobalTensor.ofBits(tensor.name(), tensor.dtype().bytes(), tensor.lengths());
        DType scaleType = tensor.scaled().map(scaled -> scaled.scales().dtype()).orElse(DType.FP32);
        BiFunction<MeshPlacement, DType, Side> side = (spread, dtype) -> Side.from(
                        spread.firstRank(), global, dtype, arrayOf(spread.mesh()), arrayOf(spread.placements()))
                .map(local -> local.withScales(scaleType, ScaleLayout.ROW_MAJOR));
        return new ReshardEntry(
                tensor.name(),
                side.apply(journey.source(), tensor.dtype()),
                side.apply(journey.target(), journey.targetType()),
                journey.blocks(),
                tensor.scaled().isPresent());
    }

    private static int[] arrayOf(List<Integer> values) {
        return values.stream().mapToInt(Integer::intValue).toArray();
    }
}
