package dev.shunt.quant.internal;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class FloatRunTest {
    @Test
    void vectorizedEncodingAgreesAtEveryTieAndBesideIt() {
        float[] values = new float[3 << 16];
        int count = 0;
        for (int index = 0; index < values.length; index++) {
            float value = Float.intBitsToFloat((index / 3 << 16) + index % 3 - 1);
            if (!(Math.abs(value) > 464)) {
                values[count++] = value;
            }
        }
        float[][] ones = new float[2][FloatRun.PAIRS];
        List.of(ones).forEach(plane -> Arrays.fill(plane, 1));
        FloatRun run = new FloatRun();

        try (Tensor wide = Device.cpu().allocate(DType.FP32, count);
                Tensor narrow = Device.cpu().allocate(DType.E4M3, count)) {
            for (int i = 0; i < count; i++) {
                HostMemory.putFloat(wide.address() + 4L * i, values[i]);
            }
            for (int first = 0; first < count; first += 999) {
                run.load(DType.FP32, wide.address() + 4L * first, Math.min(999, count - first));
                run.storeE4m3(ones, narrow.address() + first);
            }
            byte[] expected = new byte[count];
            IntStream.range(0, count).forEach(i -> expected[i] = (byte) Minifloat.E4M3.encode(values[i]));
            ByteBuffer got = ByteBuffer.allocate(count);
            HostMemory.read(narrow.address(), got);
            assertThat(got.array()).isEqualTo(expected);
        }
    }
}
