package dev.shunt.test.harness.stress;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.test.harness.check.GuardedTensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/**
 * Checks results on the device, so that a soak need not stop for each. The device half is
 * {@code test/device_check.cuh}.
 */
public final class DeviceCheck {
    private static final int THREADS = 512;
    private static final int MOST_BLOCKS = 16;

    private static final StructLayout STATE = new StructLayout("shunt::test::CheckState");
    private static final int WRONG_BYTES = STATE.int64("wrongBytes");
    private static final int RANDOM = STATE.int64("random");

    private static final StructLayout STRUCT = new StructLayout("shunt::test::CheckArguments").pointsTo(STATE);
    private static final int GOT = STRUCT.int64("got");
    private static final int EXPECTED = STRUCT.int64("expected");
    private static final int BYTES = STRUCT.int64("bytes");
    private static final int STATE_ADDRESS = STRUCT.int64("state");
    private static final int POISON = STRUCT.int32("poison");

    public static final KernelSource SOURCE =
            new KernelSource("test/device_check.cuh", "shunt::test::check<" + THREADS + ">", STRUCT.facts());

    private final Kernel kernel;
    private final Tensor state;
    private final Stream stream;

    /** Loads the kernel, so no rank may be waiting. */
    public DeviceCheck(Backend device, long seed, Stream stream, Cleanup owner) {
        this.stream = stream;
        kernel = device.load(
                        List.of(new KernelSpec(SOURCE, THREADS, false, STRUCT.bytes(), () -> DeviceCheck::runOnHost)))
                .get(0);
        state = owner.add(device.allocate(DType.UINT8, STATE.bytes()), Tensor::close);
        state.copyFrom(newState().putLong(RANDOM, new SplittableRandom(seed).nextLong()), stream);
        kernel.arguments().putLong(STATE_ADDRESS, state.address()).putInt(POISON, GuardedTensor.POISON);
    }

    /** Enqueues the comparing of two tensors, and then the poisoning of the first. */
    public void enqueue(Tensor got, Tensor expected) {
        kernel.arguments()
                .putLong(GOT, got.address())
                .putLong(EXPECTED, expected.address())
                .putLong(BYTES, got.bytes());
        kernel.launch((int) Math.min(MOST_BLOCKS, 1 + got.bytes() / THREADS), stream);
    }

    /** So far. Waits for the stream. */
    public long wrongBytes() {
        ByteBuffer bytes = newState();
        state.copyTo(bytes, stream);
        return bytes.getLong(WRONG_BYTES);
    }

    private static ByteBuffer newState() {
        return ByteBuffer.allocate(STATE.bytes()).order(ByteOrder.LITTLE_ENDIAN);
    }

    private static void runOnHost(ByteBuffer arguments) {
        long state = arguments.getLong(STATE_ADDRESS);
        int bytes = Math.toIntExact(arguments.getLong(BYTES));
        if (bytes > 0) {
            ByteBuffer got = HostMemory.slice(arguments.getLong(GOT), bytes);
            ByteBuffer expected = HostMemory.slice(arguments.getLong(EXPECTED), bytes);
            long wrong = got.equals(expected)
                    ? 0
                    : IntStream.range(0, bytes)
                            .filter(at -> got.get(at) != expected.get(at))
                            .count();
            HostMemory.putLong(state + WRONG_BYTES, HostMemory.getLong(state + WRONG_BYTES) + wrong);
            HostMemory.fill(arguments.getLong(GOT), bytes, GuardedTensor.POISON);
        }
        long random = HostMemory.getLong(state + RANDOM) * 6364136223846793005L + 1442695040888963407L;
        HostMemory.putLong(state + RANDOM, random);
        if (random >>> 59 == 0) {
            long longestNs = random >>> 50 == 0 ? 2_000_000 : 20_000;
            LockSupport.parkNanos((longestNs * ((random >> 24) & 0xffff)) >> 16);
        }
    }
}
