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
    private final List<ReshardEntry> entries;

    /** The bytes are the most on one rank. */
    public record Result(Measurement measurement, long stagingBytes, long launches) {}

    public ReshardMeter(ReshardWorkload.Job job) {
        this.job = job;
        entries = job.reshards().stream().map(ReshardMeter::entryOf).toList();
    }

    /** What all ranks' tensors take, and so about what the floor does, before them. */
    public long bytes() {
        return IntStream.range(0, job.ranks())
                .mapToLong(rank -> entries.stream()
                        .mapToLong(entry -> entry.bytesOn(rank, false) + entry.bytesOn(rank, true))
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
        try (ReshardFixture reshardFixture = new ReshardFixture(
                        comm, entries, inWindows ? ReshardFixture.Memory.WINDOWS : ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(comm, config);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            Timer timer = new Timer(comm, reshardFixture.stream(), repeats, replays);
            reshardFixture.fillSourcesAtRandom();
            Samples time = timer.time(() -> plan.run(reshardFixture.stream()));
            resharder.checkErrors();
            if (validate) {
                reshardFixture.runInStep(resharder, plan, 1);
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
        return IntStream.range(0, entries.size())
                .mapToLong(index -> entries.get(index).bytesOn(rank, true)
                        + entries.get(index).bytesOn(rank, false)
                                / job.reshards().get(index).source().replicas())
                .sum();
    }

    private static ReshardEntry entryOf(TensorReshard reshard) {
        ModelTensor tensor = reshard.tensor();
        GlobalTensor global = reshard.recipe().isPresent()
                ? GlobalTensor.ofValues(tensor.name(), Recipes.elementOf(tensor.dtype()), tensor.lengths())
                : GlobalTensor.ofBits(tensor.name(), tensor.dtype().bytes(), tensor.lengths());
        DType scaleType = tensor.scaled().map(scaled -> scaled.scales().dtype()).orElse(DType.FP32);
        BiFunction<MeshPlacement, DType, Side> side = (placement, dtype) -> Side.from(
                        placement.firstRank(),
                        global,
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
