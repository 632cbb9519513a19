package dev.shunt.bench.timing;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.List;

/** The plain copy that speeds are measured against. The device half is {@code bench/copy.cuh}. */
public final class Copy {
    private static final int THREADS = 256;
    private static final int IN_FLIGHT = 4;
    private static final int VECTOR_BYTES = 16;

    private static final StructLayout STRUCT = new StructLayout("shunt::bench::CopyArguments");
    private static final int FROM = STRUCT.int64("from");
    private static final int TO = STRUCT.int64("to");
    private static final int BYTES = STRUCT.int64("bytes");

    public static final KernelSource SOURCE = new KernelSource(
            "bench/copy.cuh", "shunt::bench::copy<" + THREADS + ", " + IN_FLIGHT + ">", STRUCT.facts());

    private final Kernel kernel;

    /** Loads the kernel, so no rank may be waiting. */
    public Copy(Backend backend) {
        kernel = backend.load(List.of(new KernelSpec(SOURCE, THREADS, true, STRUCT.bytes(), () -> Copy::runOnHost)))
                .get(0);
    }

    /** The size of the buffers for a copy that reads and writes {@code movedBytes} in all. */
    static long bufferBytes(long movedBytes) {
        return Sizes.roundUp(movedBytes / 2, VECTOR_BYTES);
    }

    public void enqueue(Tensor from, Tensor to, Stream stream) {
        kernel.arguments()
                .putLong(FROM, from.address())
                .putLong(TO, to.address())
                .putLong(BYTES, from.bytes());
        kernel.launch((int) Math.max(1, Sizes.ceilDiv(from.bytes(), THREADS * IN_FLIGHT * VECTOR_BYTES)), stream);
    }

    private static void runOnHost(ByteBuffer arguments) {
        HostMemory.copy(arguments.getLong(FROM), arguments.getLong(TO), arguments.getLong(BYTES));
    }
}
