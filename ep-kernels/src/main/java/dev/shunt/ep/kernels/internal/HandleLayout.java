package dev.shunt.ep.kernels.internal;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;

/**
 * The device memory in which a handle keeps what dispatch learned, for combine and for dispatching again.
 *
 * <pre>
 * | routes [T][K] | weights [T][K] | own slots [T][K] | counts: from peers, own | homes [R·T] | arrivals [R·T][K] |
 * </pre>
 *
 * The first three are about this rank's tokens, and the rest about tokens that reached it. Peers' tokens are listed
 * upwards from index T and the rank's own downwards from it.
 */
public record HandleLayout(long weights, long ownSlots, long arrivalCounts, long homes, long arrivals, long bytes) {
    /** A token that arrived, and the row of its home's inbox that this rank's share goes to. */
    static final StructLayout HOME = new StructLayout("shunt::ll::Home", 8);

    static final int HOME_TOKEN = HOME.int32("token");
    static final int HOME_RANK = HOME.int16("rank");
    static final int HOME_SHARE = HOME.int16("share");

    /** One of its top-k entries: the received row that it became, or -1, and that row's weight in combine. */
    static final StructLayout ARRIVAL = new StructLayout("shunt::ll::Arrival", 8);

    static final int ARRIVAL_SLOT = ARRIVAL.int32("slot");
    static final int ARRIVAL_WEIGHT = ARRIVAL.int32("weight");

    public static HandleLayout of(Geometry geometry) {
        long table = Sizes.roundUp((long) geometry.maxTokens() * geometry.topK() * Integer.BYTES, Backend.ALIGNMENT);
        long tokens = (long) geometry.ranks() * geometry.maxTokens();
        long homes = 3 * table + Backend.ALIGNMENT;
        long arrivals = homes + Sizes.roundUp(tokens * HOME.bytes(), Backend.ALIGNMENT);
        return new HandleLayout(
                table, 2 * table, 3 * table, homes, arrivals, arrivals + tokens * geometry.topK() * ARRIVAL.bytes());
    }
}
