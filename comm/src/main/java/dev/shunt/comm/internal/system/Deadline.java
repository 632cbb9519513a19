package dev.shunt.comm.internal.system;

import dev.shunt.device.internal.environment.Settings;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;

/** The host's way to wait. Every wait on the host loops on {@link #pause}. */
public final class Deadline {
    private static final Duration DEFAULT = Duration.ofSeconds(30);
    private static final Duration LONGEST = Duration.ofDays(365);

    // Spin while the peer is probably running, yield while it may need this core, and then sleep: for a small part
    // of the time already waited, so that a long wait costs next to nothing and a short one is not drawn out.
    private static final long SPIN_NS = 5_000;
    private static final long YIELD_NS = 2_000_000;
    private static final long SLEEP_DIVISOR = 64;
    private static final long LONGEST_SLEEP_NS = 2_000_000;

    private Deadline() {}

    public static Duration defaultTimeout(Settings settings) {
        return settings.number("SHUNT_TIMEOUT_MS", 1, LONGEST.toMillis())
                .map(Duration::ofMillis)
                .orElse(DEFAULT);
    }

    public static Duration check(Duration timeout) {
        if (timeout.compareTo(Duration.ofMillis(1)) < 0 || timeout.compareTo(LONGEST) > 0) {
            throw new IllegalArgumentException("a timeout must be from 1 ms to 365 days, but is " + timeout);
        }
        return timeout;
    }

    /** Lets some time pass in a wait that began at {@code startNs}. False once the deadline has passed. */
    public static boolean pause(long startNs, long timeoutNs) {
        return idle(startNs, 0) < timeoutNs;
    }

    /** The same with no deadline, and with sleep put off by {@code awakeNs}. Returns how long it had waited. */
    public static long idle(long startNs, long awakeNs) {
        long waitedNs = System.nanoTime() - startNs;
        if (waitedNs < SPIN_NS) {
            Thread.onSpinWait();
        } else if (waitedNs < YIELD_NS + awakeNs) {
            yieldCore();
        } else {
            LockSupport.parkNanos(Math.min((waitedNs - awakeNs) / SLEEP_DIVISOR, LONGEST_SLEEP_NS));
        }
        return waitedNs;
    }

    /** For messages: {@code 30 s}, {@code 250 ms}. */
    public static String describe(Duration timeout) {
        return timeout.toMillis() % 1000 == 0 ? timeout.toSeconds() + " s" : timeout.toMillis() + " ms";
    }

    @SuppressWarnings("ThreadPriorityCheck") // ranks may outnumber cores
    private static void yieldCore() {
        Thread.yield();
    }
}
