package dev.shunt.comm.internal.signal;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import java.util.List;

/**
 * Where the signals of one lane are. The device half is {@code comm/signals.cuh}.
 *
 * <pre>
 * window:    | epoch | pending send | skipping | view | counters of blocks | ... 128 bytes | from rank 0 | ...
 * from rank: | header for even epochs | header for odd epochs | two offers | ready | rows | done |
 *            | filled | drained | ... 128 bytes
 * header:      | operation | value |
 * </pre>
 */
public final class SignalLayout {
    static final StructLayout HEADER = new StructLayout("shunt::SignalHeader", 16);
    static final int OPERATION = HEADER.int64("operation");
    static final int VALUE = HEADER.int64("value");

    static final StructLayout PEER = new StructLayout("shunt::PeerSignals", 64);
    static final int HEADERS = PEER.array("headers", HEADER, 2);
    static final int OFFERS = PEER.int64("offers[0]");
    static final int OFFER_BYTES = PEER.int64("offers[1]") - OFFERS;
    public static final int READY = PEER.int64("epochs[shunt::kReady]");
    public static final int ROWS = PEER.int64("epochs[shunt::kRows]");
    public static final int DONE = PEER.int64("epochs[shunt::kDone]");

    /** The signal that counts the rounds whose rows a rank has made ready for a peer. */
    public static final int FILLED = PEER.int64("epochs[shunt::kFilled]");

    /** The signal that counts the rounds whose rows it has stopped reading. */
    public static final int DRAINED = PEER.int64("epochs[shunt::kDrained]");

    // The value of those two is this mark, the epoch, and then the count.
    static final long ROUNDS_MARK = 1L << 62;
    static final int ROUND_BITS = 12;

    /** With masking, an epoch is a generation and then a count of this many bits. */
    public static final int GENERATION_SHIFT = 40;

    /** With masking, high throughput's barriers are this many epochs apart. */
    public static final int EPOCHS_PER_BARRIER = 8;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::kEpochsPerBarrier", EPOCHS_PER_BARRIER),
            new Fact("shunt::kRoundsMark", ROUNDS_MARK),
            new Fact("shunt::kRoundBits", ROUND_BITS),
            new Fact("shunt::kGenerationShift", GENERATION_SHIFT));

    static final StructLayout WINDOW = new StructLayout("shunt::SignalWindow", 128);
    static final int EPOCH = WINDOW.int64("epoch");
    static final int PENDING = WINDOW.int64("pending");
    static final int SKIPPING = WINDOW.int64("skipping");
    static final int VIEW = WINDOW.int64("view");

    /**
     * What one ready signal sends to an intranode peer, and to an internode one, which gets only half of the header.
     */
    public static final int INTRANODE_READY_BYTES = HEADER.bytes() + Long.BYTES;

    public static final int INTERNODE_READY_BYTES = INTRANODE_READY_BYTES - Long.BYTES;

    private SignalLayout() {}

    public static long bytesFor(int ranks) {
        return Sizes.roundUp(offsetOfSlot(ranks), Backend.ALIGNMENT);
    }

    /** What a wait that timed out had seen and expected, in words. */
    public static String describeWait(long seen, long expected) {
        if ((expected & ROUNDS_MARK) == 0) {
            return "epoch " + seen + ", expected " + expected;
        }
        return "chunk " + (expected & ((1 << ROUND_BITS) - 1)) + " of epoch "
                + ((expected ^ ROUNDS_MARK) >> ROUND_BITS);
    }

    static long progress(long epoch, int rounds) {
        return ROUNDS_MARK | (epoch << ROUND_BITS) | rounds;
    }

    /** What a header that is also a signal has in its upper half. */
    static int headerTag(long epoch) {
        return (int) (epoch >>> GENERATION_SHIFT) << Short.SIZE | (char) epoch;
    }

    static long offsetOfSlot(int writer) {
        return WINDOW.bytes() + (long) writer * PEER.bytes();
    }

    static long headerIn(long slot, long epoch) {
        return slot + HEADERS + (epoch & 1) * HEADER.bytes();
    }
}
