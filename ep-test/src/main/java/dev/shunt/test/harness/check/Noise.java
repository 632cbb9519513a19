package dev.shunt.test.harness.check;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import java.nio.ByteBuffer;
import java.util.SplittableRandom;

/** Random bytes for work that is timed and not checked. */
public enum Noise {
    ANY,

    /**
     * Floats that are neither huge nor subnormal, like a model's: the two highest bits of each exponent are 01. Some
     * CPUs multiply a subnormal a hundred times as slowly.
     */
    FINITE;

    private static final int BLOCK_BYTES = 1 << 22;

    /** Blocks until it is done. */
    public void fill(Tensor tensor, Stream stream) {
        if (tensor.bytes() == 0) {
            return;
        }
        byte[] block = new byte[(int) Math.min(BLOCK_BYTES, tensor.bytes())];
        new SplittableRandom(1).nextBytes(block);
        for (int i = 0; this == FINITE && i < block.length; i++) {
            block[i] = (byte) ((block[i] & 0xbf) | (i % 2 == 1 ? 0x20 : 0));
        }
        BackendStream queue = (BackendStream) stream;
        queue.upload(ByteBuffer.wrap(block), tensor.address());
        for (long done = block.length; done < tensor.bytes(); done *= 2) {
            queue.copy(tensor.address(), tensor.address() + done, Math.min(done, tensor.bytes() - done));
        }
        stream.synchronize();
    }
}
