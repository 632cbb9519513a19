package dev.shunt.bench.timing;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.util.List;

/** Stands in for a layer's GEMM, which empties the cache. The device half is {@code bench/evict.cuh}. */
public final class Evictor implements AutoCloseable {
    /** What the ranks on a device read between them: five times an H100's L2, and twice a B200's. */
    public static final long BYTES = 256 << 20;

    private static final int THREADS = 256;
    private static final int IN_FLIGHT = 8;
    private static final int BLOCK_BYTES = THREADS * IN_FLIGHT * 16;
    private static final int LINE_BYTES = 64;

    private static final StructLayout STRUCT = new StructLayout("shunt::bench::EvictArguments");
    private static final int ZEROS = STRUCT.int64("zeros");

    public static final KernelSource SOURCE = new KernelSource(
            "bench/evict.cuh", "shunt::bench::evict<" + THREADS + ", " + IN_FLIGHT + ">", STRUCT.facts());

    private final int blocks;
    private final Kernel kernel;
    private final Tensor zeros;

    /** Loads the kernel, so no rank may be waiting. */
    public Evictor(CommunicatorImpl comm) {
        Backend device = comm.device();
        blocks = (int) (BYTES / comm.topology().ranksOnDevice() / BLOCK_BYTES);
        KernelSpec spec = new KernelSpec(SOURCE, THREADS, false, STRUCT.bytes(), () -> unused -> runOnHost());
        kernel = device.load(List.of(spec)).get(0);
        zeros = device.allocate(DType.UINT8, (long) blocks * BLOCK_BYTES);
        device.fill(zeros.address(), zeros.bytes(), (byte) 0);
        kernel.arguments().putLong(ZEROS, zeros.address());
    }

    public void enqueue(Stream stream) {
        kernel.launch(blocks, stream);
    }

    private void runOnHost() {
        for (long line = zeros.address(); line < zeros.address() + zeros.bytes(); line += LINE_BYTES) {
            HostMemory.loadAcquire(line);
        }
    }

    @Override
    public void close() {
        zeros.close();
    }
}
