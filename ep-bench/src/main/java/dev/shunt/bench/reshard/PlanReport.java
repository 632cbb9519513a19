package dev.shunt.bench.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.reshard.TensorReshard;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.Sharding;
import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.plan.Cuboid;
import dev.shunt.reshard.internal.plan.Declaration;
import dev.shunt.reshard.internal.plan.Part;
import dev.shunt.reshard.internal.plan.RankDeclarations;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.plan.View;
import dev.shunt.reshard.internal.program.Buckets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.LongSummaryStatistics;
import java.util.function.BiFunction;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;

/**
 * What a plan would move, for a cluster that need not be there.
 *
 * @param millis of the first target rank's planning, from receiving all declarations to having its tables
 */
public record PlanReport(ReshardWorkload.Job job, Cluster cluster, Schedule schedule, double millis) {
    public static PlanReport of(ReshardWorkload.Job job, int ranksPerNode, ReshardConfig config, boolean inWindows) {
        List<Integer> nodes = IntStream.range(0, job.ranks())
                .mapToObj(rank -> rank / ranksPerNode)
                .toList();
        Cluster cluster = new Cluster(nodes, false, config.path() != ReshardConfig.Path.STAGED);
        List<RankDeclarations> allDeclared = IntStream.range(0, job.ranks())
                .mapToObj(rank -> new RankDeclarations(new ArrayList<>(), new ArrayList<>()))
                .toList();
        for (TensorReshard reshard : job.reshards()) {
            declare(reshard, false, inWindows, allDeclared);
            declare(reshard, true, inWindows, allDeclared);
        }
        List<byte[]> gathered =
                allDeclared.stream().map(RankDeclarations::toBytes).toList();

        long startNs = System.nanoTime();
        Buckets buckets = Buckets.of(cluster, config.buckets(), config.bucketBytes());
        Schedule schedule = DryRun.plan(gathered, buckets, job.sourceRanks(), config.chunkBytes());
        return new PlanReport(job, cluster, schedule, (System.nanoTime() - startNs) / 1e6);
    }

    private static void declare(
            TensorReshard reshard, boolean isTarget, boolean inWindows, List<RankDeclarations> allDeclared) {
        ModelTensor tensor = reshard.tensor();
        Sharding sharding = (isTarget ? reshard.target() : reshard.source()).sharding();
        for (int rank : sharding.mesh().ranks()) {
            Box box = sharding.boxOf(rank, tensor.lengths()).orElseThrow();
            Part part = new Part(
                    tensor.name(),
                    box.globalShape(),
                    "",
                    Cuboid.at(box.offset(), box.shape()),
                    new long[box.shape().length]);
            List<Declaration> own = allDeclared.get(rank).declarations();
            int entry = own.isEmpty() ? 0 : own.get(own.size() - 1).entry() + 1;
            BiFunction<DType, long[], View> view = (dtype, shape) ->
                    new View(rank, own.size(), inWindows ? 0 : -1, dtype, shape, View.denseStrides(shape));
            try {
                if (part.box().volume() > 0) {
                    own.addAll(declarationsOf(reshard, entry, isTarget, part, view));
                }
            } catch (IllegalArgumentException e) {
                allDeclared
                        .get(rank)
                        .errors()
                        .add(Declaration.describe(entry, tensor.name(), rank, isTarget) + " " + e.getMessage());
            }
        }
    }

    private static List<Declaration> declarationsOf(
            TensorReshard reshard, int entry, boolean isTarget, Part part, BiFunction<DType, long[], View> view) {
        ModelTensor tensor = reshard.tensor();
        long[] shape = part.box().shape();
        View values = view.apply(isTarget ? reshard.targetType() : tensor.dtype(), shape);
        Declaration plain = new Declaration(entry, tensor.name(), isTarget, values, List.of(part), null);
        return tensor.scaled()
                .map(scaled -> plain.withScales(
                        scaled.blocks(),
                        view.apply(scaled.scales().dtype(), scaled.blocks().scaleShape(shape))))
                .or(() -> reshard.recipe()
                        .filter(unused -> isTarget)
                        .map(recipe -> List.of(plain.quantizedBy(
                                recipe,
                                reshard.keepsFp8() ? view.apply(recipe.scaleType(), recipe.scaleShape(shape)) : null))))
                .orElse(List.of(plain));
    }

    public void describe(JsonLine line) {
        line.withMicros("plan_ms", millis)
                .with("link_bytes", schedule.linkBytes())
                .with("network_bytes", schedule.networkBytes(cluster))
                .with("min_network_bytes", schedule.leastNetworkBytes())
                .with("busiest_rank_bytes", busiestRankBytes())
                .with("busiest_sender_network_bytes", sent().getMax())
                .with("mean_sender_network_bytes", Math.round(sent().getAverage()))
                .with("busiest_receiver_network_bytes", received().getMax())
                .with("mean_receiver_network_bytes", Math.round(received().getAverage()));
    }

    public List<String> table() {
        return List.of(
                String.format(Locale.ROOT, "planned in %.0f ms on one rank; nothing was moved", millis),
                "between ranks:    " + Sizes.describe(schedule.linkBytes()) + "; the busiest sends or receives "
                        + Sizes.describe(busiestRankBytes()),
                "between nodes:    " + Sizes.describe(schedule.networkBytes(cluster)) + "; the least possible is "
                        + Sizes.describe(schedule.leastNetworkBytes()),
                "  from a source:  " + placementOf(sent()),
                "  to a target:    " + placementOf(received()));
    }

    private static String placementOf(LongSummaryStatistics bytes) {
        return Sizes.describe(Math.round(bytes.getAverage())) + " on average, and at most "
                + Sizes.describe(bytes.getMax());
    }

    private LongSummaryStatistics sent() {
        return IntStream.range(0, job.sourceRanks())
                .mapToLong(rank -> sum(peer ->
                        cluster.shareANode(rank, peer) ? 0 : schedule.all().between(rank, peer)))
                .summaryStatistics();
    }

    private LongSummaryStatistics received() {
        return IntStream.range(job.sourceRanks(), job.ranks())
                .mapToLong(rank -> sum(peer ->
                        cluster.shareANode(rank, peer) ? 0 : schedule.all().between(peer, rank)))
                .summaryStatistics();
    }

    private long busiestRankBytes() {
        return IntStream.range(0, job.ranks())
                .mapToLong(rank -> Math.max(sum(peer -> schedule.all().between(rank, peer)), sum(peer -> schedule.all()
                        .between(peer, rank))))
                .max()
                .orElseThrow();
    }

    private long sum(IntToLongFunction bytesWith) {
        return IntStream.range(0, job.ranks()).mapToLong(bytesWith).sum();
    }
}
