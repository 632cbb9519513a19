package dev.shunt.test.harness.ep;

import java.util.Arrays;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.stream.Collectors;

/**
 * How one rank departs from the simplest calls. Ranks may differ, except in {@code weights}.
 *
 * @param widened whether combine's output is FP32
 * @param addends how many combine has: one of the tokens' type, and then the output itself
 * @param skippedColumns that come before the tokens in a wider tensor
 * @param outputs what dispatch is asked for, beside the rows
 */
public record Extras(WeightsAt weights, boolean widened, int addends, int skippedColumns, Set<Output> outputs) {
    public static final Extras NONE =
            new Extras(WeightsAt.ROUTE, false, 0, 0, Set.of(Output.COUNTS, Output.IDS, Output.WEIGHTS));

    /** The calls that are given weights. */
    public enum WeightsAt {
        ROUTE,
        COMBINE,
        BOTH,
        NEITHER;

        boolean includesRoute() {
            return this == ROUTE || this == BOTH;
        }

        boolean includesCombine() {
            return this == COMBINE || this == BOTH;
        }
    }

    /** Each applies only to the layouts that have it. */
    public enum Output {
        COUNTS,
        IDS,
        WEIGHTS,
        ROW_EXPERTS
    }

    public Extras withWeights(WeightsAt calls) {
        return new Extras(calls, widened, addends, skippedColumns, outputs);
    }

    public Extras withEpilogue(boolean fp32, int count) {
        return new Extras(weights, fp32, count, skippedColumns, outputs);
    }

    public Extras withSkippedColumns(int count) {
        return new Extras(weights, widened, addends, count, outputs);
    }

    public Extras withOutputs(Set<Output> wanted) {
        return new Extras(weights, widened, addends, skippedColumns, wanted);
    }

    /** Everything but the weights, at random. */
    public static Extras drawn(SplittableRandom random) {
        Set<Output> wanted = Arrays.stream(Output.values())
                .filter(any -> random.nextBoolean())
                .collect(Collectors.toSet());
        return new Extras(
                WeightsAt.ROUTE,
                random.nextBoolean(),
                random.nextInt(3),
                random.nextInt(3) * random.nextInt(17),
                wanted);
    }

    boolean wants(Output output) {
        return outputs.contains(output);
    }
}
