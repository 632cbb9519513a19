package dev.shunt.test.harness.ep;

import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.internal.Staging;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.test.reference.Batch;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/** What a {@link Step} and its handle allocate on one rank. */
public final class StepMemory {
    // On the heap, about.
    private static final long TOKEN_BYTES = 68;
    private static final long ROW_BYTES = 40;

    private StepMemory() {}

    /**
     * The bytes that must really be there. Every buffer is poisoned, so the host's are touched in full as well.
     *
     * @param exactFor the batch that high throughput's rows are allocated for, if not for the capacity
     * @throws IllegalArgumentException if the handle passes a limit
     */
    public static long of(EpConfig config, int ranks, HandleConfig handle, Optional<Batch> exactFor) {
        Geometry geometry = Geometry.of(config, ranks, handle);
        long received = geometry.isHighThroughput()
                ? exactFor.map(batch -> mostRows(geometry, batch)).orElse(geometry.capacity(0))
                : (long) geometry.groups(0) * geometry.groupRows();
        RowFormat rows = geometry.dispatchRows();
        long scalesAndCombined = (long) rows.scaleBytes() + geometry.rowBytes();
        return received * (rows.outputBytes() + scalesAndCombined)
                + config.maxTokens() * (rows.inputBytes() + scalesAndCombined)
                + Staging.bytesFor(geometry)
                + Staging.sizesOf(geometry).kept();
    }

    // At most: every entry is taken to be a row.
    private static long mostRows(Geometry geometry, Batch batch) {
        long[] entries = new long[geometry.ranks()];
        batch.byRank().stream()
                .flatMap(List::stream)
                .flatMapToLong(token -> Arrays.stream(token.ids()))
                .filter(id -> id >= 0)
                .forEach(id -> entries[geometry.placement().rankOf((int) id)]++);
        long padding = geometry.localExperts(0) * (geometry.handle().alignment() - 1L);
        return Math.min(Arrays.stream(entries).max().orElseThrow() + padding, geometry.capacity(0));
    }

    public static void checkFits(long bytesPerRank, int ranks, RankLauncher launcher) {
        long free = launcher.freeBytesPerRank(ranks);
        if (bytesPerRank > free) {
            throw new IllegalArgumentException(
                    "this case needs " + Sizes.describe(bytesPerRank) + " on each of " + ranks
                            + " ranks, but there is room for " + Sizes.describe(free)
                            + "; use fewer tokens, experts or ranks, a"
                            + " smaller hidden size, the rank-major layout, or with -a ht --dynamic-tokens");
        }
    }

    /** Comes before any batch is made. Every rank holds two whole batches, and the rows that it receives of one. */
    public static void checkBatchesFit(EpConfig config, int ranks, RankLauncher launcher) {
        long batches = 2L * ranks * (TOKEN_BYTES + (long) (Long.BYTES + Float.BYTES) * config.topK());
        checkHeap(
                launcher.ranksHere(ranks) * (batches + ROW_BYTES * config.topK()) * config.maxTokens(),
                "tokens or ranks");
    }

    public static void checkHeap(long bytes, String tooMany) {
        long heap = Runtime.getRuntime().maxMemory();
        if (bytes > heap) {
            throw new IllegalArgumentException(
                    "this case needs at least " + Sizes.describe(bytes) + " of Java heap, but there is "
                            + Sizes.describe(heap) + "; use fewer " + tooMany + ", or set JAVA_OPTS=-Xmx...");
        }
    }
}
