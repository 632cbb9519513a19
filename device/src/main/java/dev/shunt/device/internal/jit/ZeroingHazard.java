package dev.shunt.device.internal.jit;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * Works around a scheduling fault of ptxas, seen in 13.0, in machine code up to sm_90.
 *
 * <pre>
 *     CS2R R14, SRZ           zeroes a pair of registers, in 7 cycles
 * &#64;P1 IMAD.WIDE R14, ...      overwrites them in 3, but only where P1 holds
 *     ISETP P1, R14, RZ       is scheduled for the second writer alone
 * </pre>
 *
 * Where P1 is false, the reader gets what R14 held before. {@code wanted ? base + offset : nullptr} compiles so, and an
 * H100 then takes a null pointer for a destination. The cure is a longer stall after the first instruction, which
 * cannot change what correct code does.
 */
public final class ZeroingHazard {
    /** Later ones have not been seen to need it. */
    public static final int LAST_ARCHITECTURE = 90;

    private static final int INSTRUCTION_BYTES = 16;
    private static final int LATENCY = 7;

    // The fields of an instruction's low and high word.
    private static final int PREDICATE = 12;
    private static final int ALWAYS = 7;
    private static final int DESTINATION = 16;
    private static final int FIRST_SOURCE = 24;
    private static final int SECOND_SOURCE = 32;
    private static final int STALL = 41;

    // CS2R of SRZ, less its predicate, destination and scheduling. No data has these 93 bits by chance.
    private static final long ZEROING_LOW = 0x805;
    private static final long ZEROING_HIGH = 0x1ff00;

    private ZeroingHazard() {}

    /** Mends a cubin in place, and returns how many instructions needed it. */
    public static int mend(ByteBuffer cubin) {
        ByteBuffer code = cubin.slice().order(ByteOrder.LITTLE_ENDIAN);
        int mended = 0;
        for (int at = 0; at + INSTRUCTION_BYTES <= code.limit(); at += INSTRUCTION_BYTES) {
            long high = code.getLong(at + Long.BYTES);
            boolean zeroes = (code.getLong(at) & ~(0xfffL << PREDICATE)) == ZEROING_LOW
                    && (high & ((1L << STALL) - 1)) == ZEROING_HIGH;
            int missing = zeroes ? missingCycles(code, at) : 0;
            if (missing > 0) {
                code.putLong(at + Long.BYTES, high + ((long) missing << STALL));
                mended++;
            }
        }
        return mended;
    }

    private static int missingCycles(ByteBuffer code, int zeroing) {
        long pair = pairAt(code.getLong(zeroing), DESTINATION);
        long cycles = stallOf(code.getLong(zeroing + Long.BYTES));
        boolean overwritten = false;
        for (int at = zeroing + INSTRUCTION_BYTES;
                cycles < LATENCY && at + INSTRUCTION_BYTES <= code.limit();
                at += INSTRUCTION_BYTES) {
            long low = code.getLong(at);
            long high = code.getLong(at + Long.BYTES);
            // A field may be part of a constant instead, which only costs a few cycles.
            if (overwritten
                    && (pairAt(low, FIRST_SOURCE) == pair
                            || pairAt(low, SECOND_SOURCE) == pair
                            || pairAt(high, 0) == pair)) {
                return (int) (LATENCY - cycles);
            }
            overwritten |= ((low >>> PREDICATE) & 0xf) != ALWAYS && pairAt(low, DESTINATION) == pair;
            cycles += stallOf(high);
        }
        return 0;
    }

    private static long pairAt(long word, int field) {
        return (word >>> field) & 0xfe;
    }

    private static long stallOf(long high) {
        return (high >>> STALL) & 0xf;
    }
}
