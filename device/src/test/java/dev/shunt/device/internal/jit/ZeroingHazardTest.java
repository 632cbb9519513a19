package dev.shunt.device.internal.jit;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.junit.jupiter.api.Test;

class ZeroingHazardTest {
    /** What NVRTC 13.0 made of a flat high-throughput dispatch, for sm_90. */
    static final long[] FAULTY = {
        0x00010600ff0a1b82L, 0x000e620000000a00L, // @P1 LDC.64 R10, c[0x0][0x418]
        0x00000000000e7805L, 0x000fe2000001ff00L, // CS2R R14, SRZ; stall 1
        0xffffffff00047882L, 0x000fe20000000000L, // UMOV UR4, 0xffffffff; stall 1
        0x000038001c0e1825L, 0x002fc600078e000aL, // @P1 IMAD.WIDE.U32 R14, R28, 0x3800, R10; stall 3
        0x000000ff0e00720cL, 0x000fc80003f25070L, // ISETP.NE.U32.AND P1, PT, R14, RZ, PT
    };

    @Test
    void readerIsHeldBackUntilTheZerosHaveLanded() {
        ByteBuffer code = code(FAULTY);

        assertThat(ZeroingHazard.mend(code)).isEqualTo(1);
        assertThat(code).isEqualTo(code(mended()));
        assertThat(ZeroingHazard.mend(code)).isZero();
    }

    @Test
    void overwriteOfEveryLaneNeedsNothing() {
        assertLeftAlone(with(6, 0x000038001c0e7825L));
    }

    @Test
    void readerOfAnotherRegisterNeedsNothing() {
        assertLeftAlone(with(8, 0x000000ff1000720cL));
    }

    @Test
    void codeThatEndsEarlyNeedsNothing() {
        assertLeftAlone(Arrays.copyOf(FAULTY, 9));
    }

    static long[] mended() {
        return with(3, 0x000fe6000001ff00L); // stall 3
    }

    static ByteBuffer code(long[] words) {
        ByteBuffer code = ByteBuffer.allocate(words.length * Long.BYTES);
        code.duplicate().order(ByteOrder.LITTLE_ENDIAN).asLongBuffer().put(words);
        return code;
    }

    private static long[] with(int index, long word) {
        long[] words = FAULTY.clone();
        words[index] = word;
        return words;
    }

    private static void assertLeftAlone(long[] words) {
        ByteBuffer code = code(words);
        assertThat(ZeroingHazard.mend(code)).isZero();
        assertThat(code).isEqualTo(code(words));
    }
}
