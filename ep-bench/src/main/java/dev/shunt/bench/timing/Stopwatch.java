package dev.shunt.bench.timing;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;

/** Times work on one stream. */
interface Stopwatch extends AutoCloseable {
    static Stopwatch of(Backend device, Stream stream) {
        if (device.isCuda()) {
            return new CudaStopwatch(device, stream);
        }
        return enqueue -> {
            long startNs = System.nanoTime();
            enqueue.run();
            return System.nanoTime() - startNs;
        };
    }

    /** Blocks until the work that {@code enqueue} adds has run. */
    long nanosOf(Runnable enqueue);

    @Override
    default void close() {}
}
