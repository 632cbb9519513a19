package dev.shunt.test;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Overflow;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that only {@code -a ht} takes. */
public final class HighThroughputOptions {
    @Option(
            names = {"-R", "--max-recv-token-slots-per-rank"},
            paramLabel = "N",
            description = "The rows that a rank can receive; 0 allocates exactly. By default, the worst case.")
    private @Nullable Integer capacity;

    @Option(
            names = {"-q", "-M", "--dynamic-tokens"},
            description = "Ask for the total after route, and allocate exactly.")
    private boolean exact;

    @Option(
            names = {"-A", "--expert-major-alignment"},
            paramLabel = "N",
            description = "Pad each expert's rows to a multiple of this; 0 is none.")
    private int alignment;

    @Option(names = "--weights-in-combine", description = "Expert-major: combine applies the weights.")
    private boolean weightsInCombine;

    @Option(names = "--chunk-tokens", paramLabel = "N", description = "How many of a rank's tokens move together.")
    private @Nullable Integer chunkTokens;

    public static String[] flags() {
        return new String[] {
            "--max-recv-token-slots-per-rank",
            "--dynamic-tokens",
            "--expert-major-alignment",
            "--weights-in-combine",
            "--chunk-tokens"
        };
    }

    EpConfig.Builder builder() {
        return chunkTokens == null
                ? EpConfig.highThroughput()
                : EpConfig.highThroughput().chunkTokens(chunkTokens);
    }

    HandleConfig handle(Layout layout, boolean highThroughput) {
        HandleConfig handle = HandleConfig.of(layout);
        if (!highThroughput) {
            return handle;
        }
        if (layout == Layout.EXPERT_MAJOR && alignment != 0) {
            handle = handle.withAlignment(alignment);
        }
        if (capacity != null && capacity != 0) {
            handle = handle.withCapacity(capacity, Overflow.FAIL);
        }
        return handle.withWeightsInCombine(weightsInCombine);
    }

    boolean isExact() {
        return exact || Objects.equals(capacity, 0);
    }

    boolean namesACapacity() {
        return exact || capacity != null;
    }
}
