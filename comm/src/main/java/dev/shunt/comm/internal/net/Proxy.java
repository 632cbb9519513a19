package dev.shunt.comm.internal.net;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/**
 * The thread that drains rings into a transport. While it runs it allocates nothing, and it never calls CUDA: a copy
 * could queue behind the kernel that awaits it.
 */
public final class Proxy implements AutoCloseable {
    // How long a flush waits with nothing moving, once some peer is known to be lost or masked.
    private static final long SHORT_PATIENCE_NS = 1_000_000_000;

    // No kernel can wake the thread, so it does not sleep in a gap that is as short as those between a server's steps.
    private static final long AWAKE_NS = 20_000_000;

    private final long timeoutNs;
    private final long awakeNs;
    private final Consumer<String> onFailure;
    private final BooleanSupplier troubled;
    private final List<Ring> rings = new ArrayList<>();
    private final Queue<FutureTask<?>> tasks = new ConcurrentLinkedQueue<>();
    private final Thread thread = new Thread(this::run, "shunt-proxy");
    private Transport transport;
    private volatile boolean stopped;
    private boolean broken;
    private long lastWorkNs = System.nanoTime();

    /** @param hasCore whether the machine has a core to spare for it */
    public Proxy(
            Transport transport,
            Duration timeout,
            boolean hasCore,
            BooleanSupplier troubled,
            Consumer<String> onFailure) {
        this.troubled = troubled;
        this.transport = transport;
        this.onFailure = onFailure;
        timeoutNs = timeout.toNanos();
        awakeNs = hasCore ? AWAKE_NS : 0;
        thread.setDaemon(true);
        thread.start();
    }

    public void attach(Ring ring) {
        ring.drainedBy(this::afterFlush);
        call(() -> rings.add(ring));
    }

    /** Sends what is still in the ring first, since peers may be waiting for it. */
    public void detach(Ring ring) {
        afterFlush(() -> rings.remove(ring));
    }

    /**
     * Closes the transport, drops what it has not taken, and goes on with another. The rings must then be restarted.
     */
    void replace(Transport next) {
        afterFlush(() -> {
            rings.forEach(Ring::discard);
            transport.close();
            transport = next;
        });
    }

    void afterFlush(Runnable task) {
        call(() -> {
            flush();
            task.run();
            return true;
        });
    }

    /** Runs a task on the proxy's thread, which owns the transport; once that has stopped, it does nothing. */
    synchronized <T> Optional<T> call(Callable<T> task) {
        if (stopped) {
            return Optional.empty();
        }
        FutureTask<T> future = new FutureTask<>(task);
        tasks.add(future);
        LockSupport.unpark(thread);
        // Every task is bounded, and the memory that it lets go of must not be freed before it has run.
        boolean interrupted = Thread.interrupted();
        try {
            while (true) {
                try {
                    return Optional.of(future.get());
                } catch (InterruptedException e) {
                    interrupted = true;
                }
            }
        } catch (ExecutionException e) {
            throw new ShuntException(String.valueOf(requireNonNull(e.getCause()).getMessage()), e);
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private void run() {
        long lastTaskNs = System.nanoTime();
        while (!stopped) {
            FutureTask<?> task = tasks.poll();
            if (task != null) {
                task.run();
                lastTaskNs = System.nanoTime();
            }
            if (!work()) {
                Deadline.idle(Math.max(lastWorkNs, lastTaskNs), awakeNs);
            }
        }
    }

    private boolean work() {
        if (broken) {
            return false;
        }
        try {
            boolean worked = false;
            for (int i = 0; i < rings.size(); i++) {
                worked |= rings.get(i).drainInto(transport);
            }
            worked |= transport.progress();
            if (worked) {
                lastWorkNs = System.nanoTime();
            }
            return worked;
        } catch (RuntimeException e) {
            broken = true;
            onFailure.accept(String.valueOf(e.getMessage()));
            return false;
        }
    }

    private void flush() {
        long startNs = System.nanoTime();
        while (!broken && !(transport.isIdle() && rings.stream().allMatch(Ring::isEmpty))) {
            if (work()) {
                continue;
            }
            if (System.nanoTime() - lastWorkNs > Math.min(timeoutNs, SHORT_PATIENCE_NS) && troubled.getAsBoolean()) {
                return;
            }
            if (!Deadline.pause(startNs, timeoutNs) && !troubled.getAsBoolean()) {
                broken = true;
                onFailure.accept("an internode peer has stopped taking what this rank sends");
            }
        }
    }

    @Override
    public void close() {
        call(() -> {
            try {
                flush();
                transport.close();
            } finally {
                broken = true;
                stopped = true;
            }
            return true;
        });
    }
}
