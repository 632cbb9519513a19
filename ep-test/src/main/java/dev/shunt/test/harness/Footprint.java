package dev.shunt.test.harness;

import dev.shunt.cli.Machine;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.internal.Lane;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.HandleLayout;

/** What a {@link Step} and its handle allocate on one rank. */
public final class Footprint {
    private Footprint() {}

    /**
     * The bytes that must really be there. Every buffer is poisoned, so the host's are touched in full as well.
     *
     * @throws IllegalArgumentException if the handle passes a limit
     */
    public static long of(EpConfig config, int ranks, Layout layout) {
        Geometry geometry = Geometry.of(config, ranks, HandleConfig.of(layout));
        long rows = 2L * geometry.groups(0) * geometry.groupRows() + 2L * config.maxTokens();
        return rows * geometry.rowBytes()
                + Lane.budgetFor(geometry) / config.lanes()
                + HandleLayout.of(geometry).bytes();
    }

    public static void checkFits(long bytesPerRank, int ranks, Machine machine) {
        long free = machine.freeBytesPerRank(ranks);
        if (bytesPerRank > free) {
            throw new IllegalArgumentException(
                    "this case needs " + Sizes.describe(bytesPerRank) + " on each of " + ranks
                            + " ranks, but there is room for " + Sizes.describe(free)
                            + "; use fewer tokens, experts or ranks, a smaller hidden size, or the rank-major layout");
        }
    }
}
