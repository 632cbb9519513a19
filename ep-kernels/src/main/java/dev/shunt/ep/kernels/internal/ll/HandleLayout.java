package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.Geometry;

/**
 * The device memory in which a handle keeps what dispatch learned, for combine and for dispatching again.
 *
 * <pre>
 * | routes [T][K] | weights [T][K] | own slots [T][K] |
 * | arrivals | source counts [R] | homes [R·T] | outputs [R·T][K] |
 * </pre>
 *
 * The first three are about this rank's tokens, and the rest about the tokens that reached it, in order of source.
 */
public record HandleLayout(
        long weights, long ownSlots, long arrivals, long sourceCounts, long homes, long outputs, long bytes) {
    /** How many tokens arrived, and which of them are the rank's own. */
    static final StructLayout ARRIVALS = new StructLayout("shunt::ll::Arrivals");

    static final int ARRIVALS_TOTAL = ARRIVALS.int32("total");
    static final int ARRIVALS_OWN_FIRST = ARRIVALS.int32("ownFirst");
    static final int ARRIVALS_OWN_COUNT = ARRIVALS.int32("ownCount");

    /** A token that arrived, and the row of its home's inbox that this rank's share goes to. */
    static final StructLayout HOME = new StructLayout("shunt::ll::Home", 8);

    static final int HOME_TOKEN = HOME.int32("token");
    static final int HOME_RANK = HOME.int16("rank");
    static final int HOME_SHARE = HOME.int16("share");

    /** One of its top-k entries: the received row that it became, or -1, and that row's weight in combine. */
    static final StructLayout OUTPUT = new StructLayout("shunt::ll::Output", 8);

    static final int OUTPUT_SLOT = OUTPUT.int32("slot");
    static final int OUTPUT_WEIGHT = OUTPUT.int32("weight");

    public static HandleLayout of(Geometry geometry) {
        long table = Sizes.roundUp((long) geometry.maxTokens() * geometry.topK() * Integer.BYTES, Backend.ALIGNMENT);
        long tokens = (long) geometry.ranks() * geometry.maxTokens();
        long counts = 3 * table + Backend.ALIGNMENT;
        long homes = counts + Sizes.roundUp((long) geometry.ranks() * Integer.BYTES, Backend.ALIGNMENT);
        long outputs = homes + Sizes.roundUp(tokens * HOME.bytes(), Backend.ALIGNMENT);
        return new HandleLayout(
                table,
                2 * table,
                3 * table,
                counts,
                homes,
                outputs,
                outputs + tokens * geometry.topK() * OUTPUT.bytes());
    }
}
