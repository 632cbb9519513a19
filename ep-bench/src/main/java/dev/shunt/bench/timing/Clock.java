package dev.shunt.bench.timing;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.List;

/** Reads the device's clock inside a graph. The device half is {@code bench/clock.cuh}. */
public final class Clock {
    private static final StructLayout STRUCT = new StructLayout("shunt::bench::ClockArguments");
    private static final int TIME = STRUCT.int64("time");

    public static final KernelSource SOURCE =
            new KernelSource("bench/clock.cuh", "shunt::bench::clock<1>", STRUCT.facts());

    private final Kernel kernel;

    /** Loads the kernel, so no rank may be waiting. */
    Clock(Backend backend) {
        kernel = backend.load(List.of(new KernelSpec(SOURCE, 1, true, STRUCT.bytes(), () -> Clock::runOnHost)))
                .get(0);
    }

    /** Enqueues the writing of the time, in nanoseconds, to an element of an INT64 tensor. */
    void enqueue(Tensor times, int index, Stream stream) {
        kernel.arguments().putLong(TIME, times.address() + (long) index * Long.BYTES);
        kernel.launch(1, stream);
    }

    private static void runOnHost(ByteBuffer arguments) {
        HostMemory.putLong(arguments.getLong(TIME), System.nanoTime());
    }
}
