package dev.shunt.comm.internal.failure;

import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The one thread that runs this process's failure detectors. It ends when there are none. */
final class Ticker {
    static final long PERIOD_NS = 20_000_000;

    private static final ScheduledThreadPoolExecutor THREAD = new ScheduledThreadPoolExecutor(1, task -> {
        Thread thread = new Thread(task, "shunt-failure-detector");
        thread.setDaemon(true);
        return thread;
    });

    static {
        THREAD.setKeepAliveTime(10 * PERIOD_NS, TimeUnit.NANOSECONDS);
        THREAD.allowCoreThreadTimeOut(true);
        THREAD.setRemoveOnCancelPolicy(true);
    }

    private Ticker() {}

    /** Until the result is cancelled. {@code task} must not block. */
    static Future<?> repeat(Runnable task) {
        return THREAD.scheduleWithFixedDelay(task, PERIOD_NS, PERIOD_NS, TimeUnit.NANOSECONDS);
    }
}
