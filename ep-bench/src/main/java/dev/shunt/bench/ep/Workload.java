package dev.shunt.bench.ep;

import dev.shunt.bench.file.RecordedIds;
import dev.shunt.bench.file.RoutingFile;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.balance.Balancer;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.io.internal.file.AtomicOutput;
import dev.shunt.test.EpOptions;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that shape a benchmark's batches. */
public final class Workload {
    // Tokens do not fall quite evenly among the replicas, so it aims below the usual.
    private static final double TOLERANCE = 1.01;

    @Option(
            names = {"-l", "--dispatch-less-than-max-tokens"},
            paramLabel = "N",
            description = "Each rank sends N tokens; the capacity stays --tokens.")
    private @Nullable Integer sent;

    @Option(
            names = {"-N", "--non-uniform-tokens"},
            description = "Seeded token counts: the first rank full, the last empty.")
    private boolean uneven;

    @Option(
            names = "--disable-token-dropping",
            description = "Leave out the one id in a hundred that is -1 with -a ll.")
    private boolean keepAll;

    @Option(names = "--skew", paramLabel = "S", description = "The Zipf exponent of expert popularity; 0 is uniform.")
    private double skew;

    @Option(
            names = "--routing",
            paramLabel = "FILE",
            description = "Recorded ids, [tokens, K], from safetensors or Arrow. Ranks take its rows in turn.")
    private @Nullable Path routingFile;

    @Option(
            names = "--spare-slots",
            paramLabel = "N",
            description = "Add N slots over all ranks, and balance the experts on the timed batch's load first.")
    private @Nullable Integer spareSlots;

    private @Nullable RecordedIds recorded;

    /** Reads any recorded ids, which then decide top-k, and how many experts there are at least. */
    public EpOptions.Defaults adjust(EpOptions.Defaults usual) {
        if (routingFile == null) {
            return usual;
        }
        if (recorded == null) {
            recorded = RoutingFile.read(routingFile);
        }
        return new EpOptions.Defaults(
                usual.tokens(), usual.hidden(), recorded.topK(), Math.max(usual.experts(), recorded.experts()));
    }

    public EpConfig withSlots(EpConfig config, int ranks) {
        return spareSlots == null
                ? config
                : config.toBuilder()
                        .placement(config.placement(ranks).withSpareSlots(spareSlots))
                        .build();
    }

    /** Collective. No weights move, since the experts have none. */
    public void balance(EpHandle handle, Batch batch, List<Integer> nodeOfRank) {
        if (spareSlots == null) {
            return;
        }
        long[] loads = new long[handle.placement().experts()];
        batch.byRank().stream()
                .flatMap(List::stream)
                .flatMapToLong(token ->
                        Arrays.stream(token.ids()).filter(id -> id >= 0).distinct())
                .forEach(id -> loads[(int) id]++);
        handle.setPlacement(Balancer.forNodes(nodeOfRank)
                .withTolerance(TOLERANCE)
                .balance(handle.placement(), Arrays.stream(loads).boxed().toList()));
    }

    public boolean isRecorded() {
        return routingFile != null;
    }

    public void check(EpConfig config) {
        if (recorded != null && (recorded.topK() != config.topK() || recorded.experts() > config.experts())) {
            throw new IllegalArgumentException("--routing has top-" + recorded.topK() + " of at least "
                    + recorded.experts() + " experts, but the flags say top-" + config.topK() + " of "
                    + config.experts() + "; leave out -k and -e");
        }
        if (sent != null && (sent < 0 || sent > config.maxTokens())) {
            throw new IllegalArgumentException("--dispatch-less-than-max-tokens must be from 0 to --tokens ("
                    + config.maxTokens() + "), but is " + sent);
        }
        if (!Double.isFinite(skew) || skew < 0) {
            throw new IllegalArgumentException("--skew must be a number from 0 up, but is " + skew);
        }
    }

    /** Refuses a file that could not be written, or that holds the recorded ids. */
    public void checkOutput(Path output) {
        AtomicOutput.checkFile(output, routingFile);
    }

    public int tokensSent(EpConfig config) {
        return Objects.requireNonNullElse(sent, config.maxTokens());
    }

    /** The counts are the same for every seed. */
    public Batch batch(EpConfig config, int ranks, long seed) {
        int[] counts = Batch.evenly(ranks, tokensSent(config));
        SplittableRandom random = new SplittableRandom(ranks);
        for (int rank = 1; uneven && rank < ranks; rank++) {
            counts[rank] = rank == ranks - 1 ? 0 : random.nextInt(counts[0] + 1);
        }
        RecordedIds ids = recorded;
        if (ids != null) {
            return Batch.generate(seed, counts, (rank, token, unused) -> ids.idsOf((long) rank * counts[0] + token));
        }
        Batch.Router router = skew == 0
                ? Routers.uniform(config.experts(), config.topK())
                : Routers.zipf(config.experts(), config.topK(), skew);
        return Batch.generate(seed, counts, drops(config) ? Routers.dropping(router) : router);
    }

    public void describe(JsonLine line, EpConfig config) {
        line.with("tokens_sent", tokensSent(config))
                .with("non_uniform_tokens", uneven)
                .with("token_dropping", drops(config))
                .with("skew", skew)
                .with("spare_slots", Objects.requireNonNullElse(spareSlots, 0))
                .with("routing", routingFile == null ? "generated" : routingFile.toString());
    }

    private boolean drops(EpConfig config) {
        return !keepAll && !isRecorded() && config.algorithm() == Algorithm.LOW_LATENCY;
    }
}
