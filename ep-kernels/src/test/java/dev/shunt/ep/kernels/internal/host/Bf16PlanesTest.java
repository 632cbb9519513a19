package dev.shunt.ep.kernels.internal.host;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class Bf16PlanesTest {
    private static final int COUNT = 1 << 16;

    /** Every BF16, with low bits at and around each way to round. */
    @ParameterizedTest
    @ValueSource(ints = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff})
    void roundsAsScalarCodeDoes(int lowBits) {
        float[] values = new float[COUNT];
        IntStream.range(0, COUNT).forEach(high -> values[high] = Float.intBitsToFloat(high << 16 | lowBits));
        float[] expected = values.clone();
        Floats.round(DType.BF16, expected, COUNT);
        new Bf16Planes(COUNT).round(values, COUNT);
        assertThat(IntStream.range(0, COUNT)
                        .filter(index ->
                                Float.floatToRawIntBits(values[index]) != Float.floatToRawIntBits(expected[index])))
                .isEmpty();
    }
}
