package dev.shunt.ep.kernels.internal;

import dev.shunt.ep.config.Placement;

/** Turns one token's ids into routes, as {@code resolve} in {@code ep/route.cuh} does. */
final class HostRouter {
    private final Placement placement;
    private final int[] located;
    private final boolean[] leads;

    HostRouter(Geometry geometry) {
        placement = geometry.placement();
        located = new int[geometry.topK()];
        leads = new boolean[geometry.topK()];
    }

    boolean holds(long id) {
        return id >= 0 && id < placement.experts();
    }

    /** Fills {@code routes}, and adds the weight of each repeated id to that of its first entry. */
    void resolve(long[] ids, float[] weights, int[] routes) {
        for (int k = 0; k < ids.length; k++) {
            located[k] = holds(ids[k]) ? Route.to(placement, (int) ids[k]) : Route.NONE;
            leads[k] = located[k] != Route.NONE;
            for (int earlier = 0; earlier < k && located[k] != Route.NONE; earlier++) {
                leads[k] &= Route.rank(located[earlier]) != Route.rank(located[k]);
                if (located[earlier] == located[k]) {
                    weights[earlier] += weights[k];
                    located[k] = Route.NONE;
                }
            }
        }
        for (int k = 0; k < ids.length; k++) {
            int share = 0;
            for (int other = 0; other < ids.length; other++) {
                share += leads[other] && Route.rank(located[other]) < Route.rank(located[k]) ? 1 : 0;
            }
            routes[k] = Route.complete(located[k], leads[k], share);
        }
    }
}
