package dev.shunt.ep.kernels.internal.placement;

import dev.shunt.device.internal.KernelSource.Fact;
import java.util.List;

/**
 * Where one top-k entry goes, in one word that is the same for every reader. The device half is {@code ep/route.cuh}.
 *
 * <pre>
 * | rank (13) | leads (1) | partial (6) | local expert (12) |     all ones: no route
 * </pre>
 *
 * An entry <em>leads</em> if it is its token's first for that rank. Its <em>partial</em> is how many lower ranks the
 * token also visits, which is the row of the source's receive buffer that this rank's sum goes to.
 */
public final class Route {
    public static final int NONE = -1;

    private static final int PARTIAL_SHIFT = 12;
    private static final int LEADS_SHIFT = 18;
    private static final int RANK_SHIFT = 19;
    private static final int PARTIAL_MASK = 63;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::ep::Route::kPartialShift", PARTIAL_SHIFT),
            new Fact("shunt::ep::Route::kLeadsShift", LEADS_SHIFT),
            new Fact("shunt::ep::Route::kRankShift", RANK_SHIFT));

    private Route() {}

    public static int to(int rank, int slot) {
        return (rank << RANK_SHIFT) | slot;
    }

    public static int complete(int route, boolean leads, int partial) {
        return route | (leads ? 1 << LEADS_SHIFT : 0) | (partial << PARTIAL_SHIFT);
    }

    /** Larger than every real rank when there is no route. */
    public static int rank(int route) {
        return route >>> RANK_SHIFT;
    }

    public static int localExpert(int route) {
        return route & ((1 << PARTIAL_SHIFT) - 1);
    }

    public static int partial(int route) {
        return (route >>> PARTIAL_SHIFT) & PARTIAL_MASK;
    }

    public static boolean leads(int route) {
        return route != NONE && ((route >>> LEADS_SHIFT) & 1) != 0;
    }

    public static int withPartial(int route, int partial) {
        return route == NONE ? NONE : (route & ~(PARTIAL_MASK << PARTIAL_SHIFT)) | (partial << PARTIAL_SHIFT);
    }
}
