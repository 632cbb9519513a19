package dev.shunt.reshard.internal.program;

import java.util.function.IntToLongFunction;

/**
 * Where a resharder's signals and buckets are. Intranode peers write the signals in the window, and internode ones
 * their counterparts in the network's reach.
 *
 * <pre>
 * signals:    | from rank 0 | from rank 1 | ... | epochs [ranks], the rank's own | its kernel's roster |
 * from rank:  | ready | done | filled | drained | plan tag | plan tag to send it | ... 64 bytes
 * </pre>
 *
 * @param signals the address of each intranode rank's
 * @param sendBuffers the address of each intranode rank's buckets
 * @param twoSided whether internode peers' data comes in stream order, with no signal but the plan tag
 */
public record WindowLayout(
        IntToLongFunction signals,
        IntToLongFunction sendBuffers,
        long internodeSignals,
        long internodeBuckets,
        boolean twoSided) {
    static final int ROSTER_BYTES = 12;

    private static final int PEER_BYTES = 64;
    private static final int EXCHANGE_TAG_TO_SEND = 40;

    enum Signal {
        /** The rank has finished all earlier phases, so its tensors and buckets may be touched. */
        READY(0),
        /** It has finished its direct moves. */
        DONE(8),
        FILLED(16),
        DRAINED(24),
        /** Crosses a two-sided network beside the data, which a rank goes on exchanging even when it has failed. */
        EXCHANGE_TAG(32);

        private final int offset;

        Signal(int offset) {
            this.offset = offset;
        }

        long offsetFrom(int writer) {
            return (long) writer * PEER_BYTES + offset;
        }
    }

    static long offsetOfExchangeTagFor(int peer) {
        return (long) peer * PEER_BYTES + EXCHANGE_TAG_TO_SEND;
    }

    public static long epochsOffset(int ranks) {
        return (long) ranks * PEER_BYTES;
    }

    public static long rosterOffset(int ranks) {
        return epochsOffset(ranks) + (long) ranks * Long.BYTES;
    }

    public static long signalBytes(int ranks) {
        return rosterOffset(ranks) + ROSTER_BYTES;
    }
}
