package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.placement.Route;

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

    /** The token record of one of this rank's own tokens. */
    int recordOf(int token) {
        return start(PlanLayout.CARRIED, token / chunking.tokens()) + token % chunking.tokens();
    }

    /** The {@code index}th 32-bit value of one of the layout's tables. */
    long word(long table, long index) {
        return base + table + index * Integer.BYTES;
    }

    long record(int record) {
        return base + layout.records() + (long) record * PlanLayout.TOKEN_RECORD.bytes();
    }

    int token(int record) {
        return HostMemory.getInt(record(record) + PlanLayout.RECORD_TOKEN);
    }

    int channel(int record) {
        return HostMemory.getShort(record(record) + PlanLayout.RECORD_CHANNEL);
    }

    int via(int record) {
        return HostMemory.getShort(record(record) + PlanLayout.RECORD_VIA);
    }

    long entry(int record, int k) {
        return base + layout.topKRecords() + ((long) record * topK + k) * PlanLayout.TOP_K_RECORD.bytes();
    }

    int route(int record, int k) {
        return HostMemory.getInt(entry(record, k) + PlanLayout.ENTRY_ROUTE);
    }

    int slot(int record, int k) {
        return HostMemory.getInt(entry(record, k) + PlanLayout.ENTRY_SLOT);
    }

    float weight(int record, int k) {
        return HostMemory.getFloat(entry(record, k) + PlanLayout.ENTRY_WEIGHT);
    }

    /** The rank on which a top-k record has a row; -1 if it has none on this node. */
    int rankWithRow(int record, int k) {
        return slot(record, k) < 0 ? -1 : Route.rank(route(record, k));
    }

    /** Whether a top-k record is the first that has a row on its rank. */
    boolean leads(int record, int k) {
        int rank = rankWithRow(record, k);
        for (int earlier = 0; earlier < k; earlier++) {
            if (rankWithRow(record, earlier) == rank) {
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
