package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;

/** A handle's memory, for host kernels. {@link HandleLayout} draws it. */
final class HostHandleMemory {
    private final long base;
    private final int topK;
    private final HandleLayout layout;

    private long weights;
    private long outputs;

    HostHandleMemory(Geometry geometry, long base) {
        this.base = base;
        topK = geometry.topK();
        layout = HandleLayout.of(geometry);
        useGivenWeights(false);
    }

    /** Chooses between the two copies of the tables that hold weights. */
    void useGivenWeights(boolean given) {
        weights = given ? layout.givenWeights() : layout.weights();
        outputs = given ? layout.givenOutputs() : layout.outputs();
    }

    /** As a kernel's arguments do. */
    void useWeightsOf(ByteBuffer arguments) {
        useGivenWeights(arguments.getLong(Arguments.KEPT_WEIGHTS) != base + layout.weights());
    }

    int route(int token, int k) {
        return HostMemory.getInt(entry(0, token, k));
    }

    float weight(int token, int k) {
        return HostMemory.getFloat(entry(weights, token, k));
    }

    void setRoute(int token, int k, int route, float weight) {
        HostMemory.putInt(entry(0, token, k), route);
        setWeight(token, k, weight);
    }

    void setWeight(int token, int k, float weight) {
        HostMemory.putFloat(entry(weights, token, k), weight);
    }

    /** Expert-major: the token's first entry with the same id. */
    int first(int token, int k) {
        long address = firstAt(token, k);
        return HostMemory.viewOf(address).get(HostMemory.indexOf(address));
    }

    void setFirst(int token, int k, int first) {
        long address = firstAt(token, k);
        HostMemory.viewOf(address).put(HostMemory.indexOf(address), (byte) first);
    }

    private long firstAt(int token, int k) {
        return base + layout.firsts() + (long) token * topK + k;
    }

    /** Where an entry became a row; at an internode rank, the token's position among those sent there. */
    int slot(int token, int k) {
        return HostMemory.getInt(entry(layout.slots(), token, k));
    }

    void setSlot(int token, int k, int slot) {
        HostMemory.putInt(entry(layout.slots(), token, k), slot);
    }

    /** One of its 32-bit fields. */
    int summary(int field) {
        return HostMemory.getInt(base + layout.summary() + field);
    }

    void setSummary(int arrivals, int ownArrivals, int batch, int traits) {
        long summary = base + layout.summary();
        HostMemory.putInt(summary + HandleLayout.SUMMARY_ARRIVALS, arrivals);
        HostMemory.putInt(summary + HandleLayout.SUMMARY_OWN_ARRIVALS, ownArrivals);
        HostMemory.putInt(summary + HandleLayout.SUMMARY_BATCH, batch);
        HostMemory.putInt(summary + HandleLayout.SUMMARY_TRAITS, traits);
    }

    /** False if the last call was of the same kind. */
    boolean takeTurn(long epoch, boolean dispatches) {
        long turn = base + layout.summary() + HandleLayout.SUMMARY_TURN;
        long kind = dispatches ? 1 : 0;
        boolean inTurn = (HostMemory.getLong(turn) & 1) != kind;
        if (inTurn) {
            HostMemory.putLong(turn, (epoch << 1) | kind);
        }
        return inTurn;
    }

    int sourceCount(int source) {
        return HostMemory.getInt(base + layout.sourceCounts() + (long) source * Integer.BYTES);
    }

    void setSourceCount(int source, int count) {
        HostMemory.putInt(base + layout.sourceCounts() + (long) source * Integer.BYTES, count);
    }

    int tokenOf(int arrival) {
        return HostMemory.getInt(arrival(arrival) + HandleLayout.ARRIVAL_TOKEN);
    }

    int sourceOf(int arrival) {
        return HostMemory.getShort(arrival(arrival) + HandleLayout.ARRIVAL_SOURCE);
    }

    int partialOf(int arrival) {
        return HostMemory.getShort(arrival(arrival) + HandleLayout.ARRIVAL_PARTIAL) % HandleLayout.WANTS_MARKED;
    }

    boolean wantsMarked(int arrival) {
        return HostMemory.getShort(arrival(arrival) + HandleLayout.ARRIVAL_PARTIAL) >= HandleLayout.WANTS_MARKED;
    }

    void setArrival(int arrival, int token, int source, int partial, boolean wantsMarked) {
        HostMemory.putInt(arrival(arrival) + HandleLayout.ARRIVAL_TOKEN, token);
        HostMemory.putShort(arrival(arrival) + HandleLayout.ARRIVAL_SOURCE, (short) source);
        HostMemory.putShort(arrival(arrival) + HandleLayout.ARRIVAL_PARTIAL, (short)
                (partial | (wantsMarked ? HandleLayout.WANTS_MARKED : 0)));
    }

    /** The received row that an entry became, or -1. */
    int outputSlot(int arrival, int k) {
        return HostMemory.getInt(output(arrival, k) + HandleLayout.OUTPUT_SLOT);
    }

    float outputWeight(int arrival, int k) {
        return HostMemory.getFloat(output(arrival, k) + HandleLayout.OUTPUT_WEIGHT);
    }

    void setOutput(int arrival, int k, int slot, float weight) {
        HostMemory.putInt(output(arrival, k) + HandleLayout.OUTPUT_SLOT, slot);
        HostMemory.putFloat(output(arrival, k) + HandleLayout.OUTPUT_WEIGHT, weight);
    }

    private long entry(long table, int token, int k) {
        return base + table + ((long) token * topK + k) * Integer.BYTES;
    }

    private long arrival(int index) {
        return base + layout.arrivals() + (long) index * HandleLayout.ARRIVAL.bytes();
    }

    private long output(int arrival, int k) {
        return base + outputs + ((long) arrival * topK + k) * HandleLayout.OUTPUT.bytes();
    }
}
