package dev.shunt.test.harness.check;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.util.List;
import java.util.Map;

/** Runs work while another stream's kernel holds an SM. See {@code test/hold.cuh}. The host has none to hold. */
public final class SmHolder {
    private static final int THREADS = 32;
    private static final String CALL = "holding an SM";

    private static final StructLayout STRUCT = new StructLayout("shunt::test::HoldArguments");
    private static final int FLAGS = STRUCT.int64("flags");
    private static final int LONGEST_NS = STRUCT.int64("longestNs");

    public static final KernelSource SOURCE =
            new KernelSource("test/hold.cuh", "shunt::test::hold<" + THREADS + ">", STRUCT.facts());

    private SmHolder() {}

    /** Collective. {@code work} must load no kernel and free no memory, which would wait for the holder. */
    public static void during(CommunicatorImpl comm, Runnable work) {
        comm.beginCollective(CALL, Map.of());
        Backend device = comm.device();
        try (Cleanup cleanup = new Cleanup()) {
            long started = cleanup.add(device.allocateMapped(2 * Long.BYTES), Allocation::release)
                    .address();
            Stream stream = cleanup.add(device.newStream(), Stream::close);
            KernelSpec spec = new KernelSpec(
                    SOURCE, THREADS, false, STRUCT.bytes(), () -> unused -> HostMemory.storeRelease(started, 1));
            Kernel kernel = comm.collectives()
                    .together(CALL, () -> device.load(List.of(spec)).get(0));
            long timeoutNs = comm.timeout().toNanos();
            kernel.arguments().putLong(FLAGS, started).putLong(LONGEST_NS, 2 * timeoutNs);

            kernel.launch(1, stream);
            cleanup.add(stream::synchronize);
            cleanup.add(() -> HostMemory.storeRelease(started + Long.BYTES, 1));
            long startNs = System.nanoTime();
            while (HostMemory.loadAcquire(started) == 0) {
                Expect.that(Deadline.pause(startNs, timeoutNs), "the kernel that holds an SM starts");
            }
            comm.collectives().agree(CALL, Map.of());
            work.run();
            comm.collectives().agree(CALL, Map.of());
        }
    }
}
