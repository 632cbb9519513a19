package dev.shunt.comm.internal.signal;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.host.HostMemory;
import java.util.List;

/** Data that announces itself. This is the host half of {@code comm/marked.cuh}, which describes it. */
public final class MarkedWords {
    /** Every byte of a marked buffer, at rest. */
    public static final byte FILL = (byte) 0xff;

    private static final int MARKER = 0xffffffff;
    private static final int ESCAPE = 0xfffffffe;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::kMarker", Integer.toUnsignedLong(MARKER)),
            new Fact("shunt::kEscape", Integer.toUnsignedLong(ESCAPE)));

    private static final WaitGuard.Look ARRIVED =
            (address, epoch) -> HostMemory.loadIntAcquire(address) == MARKER ? epoch - 1 : epoch;

    private final WaitGuard guard;
    private final int shadowOffset;

    /** With a {@code shadowOffset} of 0 the words are terms of sums, to which all NaNs are alike. */
    public MarkedWords(WaitGuard guard, int shadowOffset) {
        this.guard = guard;
        this.shadowOffset = shadowOffset;
    }

    public void announce(long from, long to, int bytes) {
        for (int at = 0; at < bytes; at += Integer.BYTES) {
            if (at == 0 || at == bytes / 8 * Integer.BYTES) { // so that a reader may see half of a row
                guard.hook().announcing();
            }
            int word = HostMemory.getInt(from + at);
            boolean escapes = word == MARKER || word == ESCAPE;
            if (escapes && shadowOffset != 0) {
                HostMemory.storeIntRelease(to + at + shadowOffset, word & 1);
            }
            HostMemory.storeIntRelease(to + at, escapes ? ESCAPE : word);
        }
    }

    /** Waits for all the words, and leaves them as they were sent until {@link #restore}. False on failure. */
    public boolean await(long address, int bytes, long epoch, int operation, int peer) {
        for (long word = address; word < address + bytes; word += Integer.BYTES) {
            if (!guard.awaitArrival(ARRIVED, word, epoch, operation, peer)) {
                return false;
            }
            if (shadowOffset != 0 && HostMemory.getInt(word) == ESCAPE) {
                if (!guard.awaitArrival(ARRIVED, word + shadowOffset, epoch, operation, peer)) {
                    return false;
                }
                HostMemory.putInt(word, ESCAPE | HostMemory.getInt(word + shadowOffset));
                restore(word + shadowOffset, Integer.BYTES);
            }
        }
        return true;
    }

    public void restore(long address, int bytes) {
        for (int at = 0; at < bytes; at += Integer.BYTES) {
            HostMemory.putInt(address + at, MARKER);
        }
    }
}
