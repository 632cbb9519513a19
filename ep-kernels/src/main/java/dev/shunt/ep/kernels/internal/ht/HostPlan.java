package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Route;

/** A handle's plan, as host kernels read and write it. Each method gives an address, unless it returns an int. */
record HostPlan(long base, PlanLayout layout, Chunking chunking, int topK) {
    long summary(int field) {
        return base + field;
    }

    long startOf(int kind, int chunk) {
        return word(layout.starts(), kind * (chunking.count() + 1L) + chunk);
    }

    int start(int kind, int chunk) {
        return HostMemory.getInt(startOf(kind, chunk));
    }

    /** The visit of one of this rank's own tokens. */
    int visitOf(int token) {
        return start(PlanLayout.CARRIED, token / chunking.tokens()) + token % chunking.tokens();
    }

    /** The {@code index}th 32-bit value of one of the layout's tables. */
    long word(long table, long index) {
        return base + table + index * Integer.BYTES;
    }

    long visit(int visit) {
        return base + layout.visits() + (long) visit * PlanLayout.VISIT.bytes();
    }

    int token(int visit) {
        return HostMemory.getInt(visit(visit) + PlanLayout.VISIT_TOKEN);
    }

    int stream(int visit) {
        return HostMemory.getShort(visit(visit) + PlanLayout.VISIT_STREAM);
    }

    int via(int visit) {
        return HostMemory.getShort(visit(visit) + PlanLayout.VISIT_VIA);
    }

    long leg(int visit, int k) {
        return base + layout.legs() + ((long) visit * topK + k) * PlanLayout.LEG.bytes();
    }

    int route(int visit, int k) {
        return HostMemory.getInt(leg(visit, k) + PlanLayout.LEG_ROUTE);
    }

    int slot(int visit, int k) {
        return HostMemory.getInt(leg(visit, k) + PlanLayout.LEG_SLOT);
    }

    float weight(int visit, int k) {
        return HostMemory.getFloat(leg(visit, k) + PlanLayout.LEG_WEIGHT);
    }

    /** The rank on which a leg has a row; -1 if it has none on this node. */
    int rankWithRow(int visit, int k) {
        return slot(visit, k) < 0 ? -1 : Route.rank(route(visit, k));
    }

    /** Whether a leg is the first that has a row on its rank. */
    boolean leads(int visit, int k) {
        int rank = rankWithRow(visit, k);
        for (int earlier = 0; earlier < k; earlier++) {
            if (rankWithRow(visit, earlier) == rank) {
                return false;
            }
        }
        return rank >= 0;
    }

    long origin(int token, int k) {
        return base + layout.origins() + ((long) token * topK + k) * PlanLayout.ORIGIN.bytes();
    }

    int position(int token, int k) {
        return HostMemory.getShort(origin(token, k) + PlanLayout.ORIGIN_POSITION);
    }
}
