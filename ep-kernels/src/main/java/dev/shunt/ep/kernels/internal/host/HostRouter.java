package dev.shunt.ep.kernels.internal.host;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.ep.kernels.internal.args.TopK;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.util.function.IntBinaryOperator;

/** Turns one token's ids into routes, as {@code resolve} in {@code ep/route.cuh} does. */
public final class HostRouter {
    private final int experts;
    private final IntBinaryOperator routeOf;
    private final long[] ids;
    private final float[] weights;
    private final int[] located;
    private final int[] firsts;
    private final boolean[] leads;
    private final int[] routes;

    /** {@code routeOf} takes a token's index and an expert. */
    public HostRouter(Geometry geometry, IntBinaryOperator routeOf) {
        this.routeOf = routeOf;
        experts = geometry.config().experts();
        ids = new long[geometry.topK()];
        weights = new float[geometry.topK()];
        located = new int[geometry.topK()];
        firsts = new int[geometry.topK()];
        leads = new boolean[geometry.topK()];
        routes = new int[geometry.topK()];
    }

    /** Resolves a token of the caller's, and reports any id of it that is out of range. */
    public void read(TopK given, ByteBuffer arguments, int token, WaitGuard guard, int operation) {
        for (int k = 0; k < ids.length; k++) {
            ids[k] = given.id(arguments, (long) token * ids.length + k);
            weights[k] = given.weight(arguments, (long) token * ids.length + k);
            if (ids[k] != -1 && !holds(ids[k])) {
                guard.reportInput(new Fault(Fault.Kind.BAD_ID, operation, token, ids[k], experts));
            }
        }
        resolve(token, ids);
    }

    public void resolve(int index, long[] token) {
        for (int k = 0; k < token.length; k++) {
            located[k] = holds(token[k]) ? routeOf.applyAsInt(index, (int) token[k]) : Route.NONE;
            firsts[k] = k;
            leads[k] = located[k] != Route.NONE;
            for (int earlier = 0; earlier < k && located[k] != Route.NONE; earlier++) {
                leads[k] &= Route.rank(located[earlier]) != Route.rank(located[k]);
                if (located[earlier] == located[k]) {
                    weights[earlier] += weights[k];
                    located[k] = Route.NONE;
                    firsts[k] = earlier;
                }
            }
        }
        for (int k = 0; k < token.length; k++) {
            int partial = 0;
            for (int other = 0; other < token.length; other++) {
                partial += leads[other] && Route.rank(located[other]) < Route.rank(located[k]) ? 1 : 0;
            }
            routes[k] = Route.complete(located[k], leads[k], partial);
        }
    }

    /** None for an entry that repeats an earlier one. */
    public int route(int k) {
        return routes[k];
    }

    /** With those of the entry's repeats added. */
    public float weight(int k) {
        return weights[k];
    }

    /** The first entry with the same id. */
    public int first(int k) {
        return firsts[k];
    }

    private boolean holds(long id) {
        return id >= 0 && id < experts;
    }
}
