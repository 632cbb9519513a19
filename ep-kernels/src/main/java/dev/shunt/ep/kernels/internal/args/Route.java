package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.ep.config.Placement;
import java.util.List;

/**
 * Where one top-k entry goes, in one word that is the same for every reader. The device half is {@code ep/route.cuh}.
 *
 * <pre>
 * | rank (14) | leads (1) | share (5) | local expert (12) |     all ones: no route
 * </pre>
 *
 * An entry <em>leads</em> if it is its token's first for that rank. Its <em>share</em> is how many lower ranks the
 * token also visits, which is the row of the home's inbox that this rank's sum goes to.
 */
public final class Route {
    public static final int NONE = -1;

    private static final int SHARE_SHIFT = 12;
    private static final int LEADS_SHIFT = 17;
    private static final int RANK_SHIFT = 18;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::ep::Route::kShareShift", SHARE_SHIFT),
            new Fact("shunt::ep::Route::kLeadsShift", LEADS_SHIFT),
            new Fact("shunt::ep::Route::kRankShift", RANK_SHIFT));

    private Route() {}

    public static int to(Placement placement, int expert) {
        return (placement.rankOf(expert) << RANK_SHIFT) | placement.localIndexOf(expert);
    }

    public static int complete(int route, boolean leads, int share) {
        return route | (leads ? 1 << LEADS_SHIFT : 0) | (share << SHARE_SHIFT);
    }

    /** Larger than every real rank when there is no route. */
    public static int rank(int route) {
        return route >>> RANK_SHIFT;
    }

    public static int localExpert(int route) {
        return route & ((1 << SHARE_SHIFT) - 1);
    }

    public static int share(int route) {
        return (route >>> SHARE_SHIFT) & 31;
    }

    public static boolean leads(int route) {
        return route != NONE && ((route >>> LEADS_SHIFT) & 1) != 0;
    }

    public static int withShare(int route, int share) {
        return route == NONE ? NONE : (route & ~(31 << SHARE_SHIFT)) | (share << SHARE_SHIFT);
    }
}
