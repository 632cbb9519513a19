package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.internal.host.Floats;
import dev.shunt.test.reference.Element;
import java.util.List;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The library's conversions work on bits and the reference's on doubles, so each checks the other. */
class FloatsTest {
    @Test
    void everyHalfDecodesAlikeAndEveryTieRoundsAlike() {
        for (int bits = 0; bits < 1 << 16; bits++) {
            assertThat((Float) Floats.fromBf16((short) bits)).isEqualTo((Float) Element.BF16.decode(bits));
            assertThat((Float) Floats.fromFp16((short) bits)).isEqualTo((Float) Element.FP16.decode(bits));
            for (Element element : List.of(Element.BF16, Element.FP16)) {
                float tie = (float) (((double) element.decode(bits) + element.decode(bits + 1)) / 2);
                List.of(Math.nextDown(tie), tie, Math.nextUp(tie)).forEach(FloatsTest::assertRoundsAlike);
            }
        }
    }

    @Property(tries = 2000, seed = "1")
    void anyFloatRoundsAlike(@ForAll int bits) {
        assertRoundsAlike(Float.intBitsToFloat(bits * 0x9e3779b9));
    }

    @ParameterizedTest
    @CsvSource({
        "1, 0x3c00",
        "65519.996, 0x7bff",
        "65520, 0x7c00",
        "-5.9604645e-8, 0x8001",
        "2.9802322e-8, 0",
        "NaN, 0x7fff"
    })
    void halvesAreIeees(float value, int bits) {
        assertThat(Element.FP16.encode(value)).isEqualTo(bits);
        assertRoundsAlike(value);
    }

    private static void assertRoundsAlike(float value) {
        assertThat(Floats.toBf16(value) & 0xffff).isEqualTo(Element.BF16.encode(value));
        assertThat(Floats.toFp16(value) & 0xffff).isEqualTo(Element.FP16.encode(value));
        assertThat(Floats.toFp32(value)).isEqualTo(Element.FP32.encode(value));
    }
}
