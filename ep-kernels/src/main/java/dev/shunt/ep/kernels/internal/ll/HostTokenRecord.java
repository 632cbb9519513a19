package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;

/** What a source tells a rank about one token. The device half is {@code ll/records.cuh}. */
final class HostTokenRecord {
    private static final int INDEX_BITS = 20;
    private static final int INDEX_MASK = (1 << INDEX_BITS) - 1;

    private final HostLaneStep step;
    private final int topK;
    private final boolean weighted;
    private final int[] expertsAndIndices;
    private final float[] weights;
    private int partialAndToken;
    private long entries;

    HostTokenRecord(HostLaneStep step) {
        this.step = step;
        topK = step.geometry.topK();
        weighted = step.geometry.weighsInCombine();
        expertsAndIndices = new int[topK];
        weights = new float[topK];
    }

    void begin(int token, int partial) {
        partialAndToken = (partial << INDEX_BITS) | token;
        entries = 0;
    }

    /** {@code index} is how many earlier tokens of the source chose the same expert. */
    void add(int k, int localExpert, int index, float weight) {
        entries |= 1L << k;
        expertsAndIndices[k] = (localExpert << INDEX_BITS) | index;
        weights[k] = weight;
    }

    int token() {
        return partialAndToken & INDEX_MASK;
    }

    boolean isRouted(int k) {
        return ((entries >>> k) & 1) != 0;
    }

    /** Whether the entry becomes a row of the output. */
    boolean isRow(int k) {
        return step.geometry.isExpertMajor() ? isRouted(k) : k == Long.numberOfTrailingZeros(entries);
    }

    void send(int peer, int position) {
        long record = step.record(step.routingFor(peer), position);
        step.sendWord(record, partialAndToken);
        step.sendWord(record + Long.BYTES, (int) entries);
        if (topK > Integer.SIZE) {
            step.sendWord(HostLaneStep.entryOf(record, topK), (int) (entries >>> Integer.SIZE));
            step.sendWord(HostLaneStep.entryOf(record, topK) + Long.BYTES, 0);
        }
        for (int k = 0; k < topK; k++) {
            if (isRouted(k)) {
                step.sendWord(HostLaneStep.entryOf(record, k), expertsAndIndices[k]);
                step.sendWord(HostLaneStep.entryOf(record, k) + Long.BYTES, Float.floatToRawIntBits(weights[k]));
            }
        }
    }

    /** False on failure. */
    boolean receive(int source, int position) {
        long record = step.record(step.routingFrom(source), position);
        long last = topK > Integer.SIZE ? HostLaneStep.entryOf(record, topK) : record;
        if (!step.awaitPair(source, record) || !step.awaitPair(source, last)) {
            return false;
        }
        partialAndToken = HostMemory.getInt(record);
        entries = Integer.toUnsignedLong(HostMemory.getInt(record + Long.BYTES));
        entries |= last == record ? 0 : (long) HostMemory.getInt(last) << Integer.SIZE;
        for (int k = 0; k < topK; k++) {
            long entry = HostLaneStep.entryOf(record, k);
            if (isRouted(k) && !step.awaitPair(source, entry)) {
                return false;
            }
            expertsAndIndices[k] = isRouted(k) ? HostMemory.getInt(entry) : 0;
            weights[k] = isRouted(k) ? HostMemory.getFloat(entry + Long.BYTES) : 0;
        }
        return true;
    }

    /**
     * The row of the output that an entry becomes.
     *
     * @param lower from {@code firstExpert} on, how many rows the lower sources send each of the rank's experts
     */
    int slot(int k, int source, int position, int[] lower, int firstExpert) {
        if (!step.geometry.isExpertMajor()) {
            return step.senderIndexOf(source) * step.groupRows + position;
        }
        int expert = expertsAndIndices[k] >>> INDEX_BITS;
        return expert * step.groupRows + lower[firstExpert + expert] + (expertsAndIndices[k] & INDEX_MASK);
    }

    /** For a token that has come: writes its ids and weights, and keeps what combine will need. */
    void keep(ByteBuffer arguments, int arrival, int source, int position, int[] lower, int firstExpert) {
        boolean expertMajor = step.geometry.isExpertMajor();
        step.kept.setArrival(
                arrival,
                step.signals.isInternode(source) ? position : token(),
                source,
                partialAndToken >>> INDEX_BITS,
                Mode.has(step.modeOf(source), Mode.WANTS_MARKED));
        for (int k = 0; k < topK; k++) {
            int slot = isRouted(k) || !expertMajor ? slot(k, source, position, lower, firstExpert) : -1;
            step.kept.setOutput(arrival, k, isRow(k) ? slot : -1, weighted ? weights[k] : 1);
            if (!expertMajor) {
                int expert = isRouted(k) ? expertsAndIndices[k] >>> INDEX_BITS : -1;
                Arguments.RECEIVED_TOP_K.write(arguments, (long) slot * topK + k, expert, isRouted(k) ? weights[k] : 0);
            } else if (isRouted(k)) {
                Arguments.RECEIVED_TOP_K.write(arguments, slot, -1, weights[k]);
                if (source == step.rank) {
                    step.kept.setSlot(token(), k, slot);
                }
            }
        }
    }
}
