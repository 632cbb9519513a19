package dev.shunt.examples;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.SplittableRandom;

/** Made-up numbers, and a check of what became of them. */
final class Values {
    private Values() {}

    /** From -8 to 8. BF16 holds them exactly, as it does their multiples of an eighth. */
    static float[] random(long seed, int count) {
        SplittableRandom random = new SplittableRandom(seed);
        float[] values = new float[count];
        for (int index = 0; index < count; index++) {
            values[index] = random.nextInt(-8, 9);
        }
        return values;
    }

    /** To a BF16 or FP32 tensor. */
    static void write(float[] values, Tensor tensor, Stream stream) {
        ByteBuffer bytes = bufferFor(tensor);
        for (float value : values) {
            if (tensor.dtype() == DType.FP32) {
                bytes.putFloat(value);
            } else {
                bytes.putShort((short) (Float.floatToIntBits(value) >> 16));
            }
        }
        tensor.copyFrom(bytes.flip(), stream);
    }

    /** Throws unless each element of a BF16 tensor is within a fraction {@code error} of what is expected. */
    static void expect(Tensor tensor, float[] expected, double error, Stream stream) {
        ByteBuffer bytes = read(tensor, stream);
        for (int index = 0; index < expected.length; index++) {
            float value = Float.intBitsToFloat(bytes.getShort() << 16);
            if (Float.isNaN(value) || Math.abs(value - expected[index]) > error * Math.abs(expected[index])) {
                throw new IllegalStateException("element " + index + " is " + value + ", not " + expected[index]);
            }
        }
    }

    static ByteBuffer read(Tensor tensor, Stream stream) {
        ByteBuffer bytes = bufferFor(tensor);
        tensor.copyTo(bytes, stream);
        return bytes;
    }

    static ByteBuffer bufferFor(Tensor tensor) {
        return ByteBuffer.allocate((int) tensor.bytes()).order(ByteOrder.LITTLE_ENDIAN);
    }
}
