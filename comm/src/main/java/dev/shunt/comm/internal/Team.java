package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Reclaimer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** The one implementation of {@link Communicator}, with what Shunt's own modules need of it. */
public final class Team implements Communicator {
    public static final int MAX_RANKS = 1024;

    private final Backend backend;
    private final Bootstrap bootstrap;
    private final Topology topology;
    private final Duration timeout;
    private final Collectives collectives;
    private final WindowTable windows;
    private final Set<Watch> watches = new HashSet<>();
    private final List<Runnable> dependents = new ArrayList<>();
    private boolean aborted;
    private boolean closed;

    Team(Backend backend, Bootstrap bootstrap, MemorySharing sharing, Topology topology, Duration timeout) {
        this.backend = backend;
        this.bootstrap = bootstrap;
        this.topology = topology;
        this.timeout = timeout;
        collectives = new Collectives(bootstrap);
        windows = new WindowTable(backend, bootstrap, collectives, sharing);
    }

    public static Team of(Communicator communicator) {
        return (Team) communicator;
    }

    @Override
    public int rank() {
        return bootstrap.rank();
    }

    @Override
    public int size() {
        return bootstrap.size();
    }

    @Override
    public Backend device() {
        return backend;
    }

    public Topology topology() {
        return topology;
    }

    public Duration timeout() {
        return timeout;
    }

    public Collectives collectives() {
        return collectives;
    }

    public WindowTable windows() {
        return windows;
    }

    /**
     * Opens a collective call. Once it returns, every rank has enqueued all its earlier work, so no kernel can be
     * waiting for a call still to come: until the collective's last exchange, loading and freeing are safe.
     */
    public void beginCollective(String call, Map<String, ?> fields) {
        if (closed) {
            throw new IllegalStateException("rank " + rank() + ": " + call + " needs an open communicator");
        }
        collectives.agree(call, fields);
        Object process = topology.process();
        if (process != null) {
            collectives.together(call, () -> {
                Reclaimer.drain(process);
                return call;
            });
        }
    }

    /** A watch that {@link #abort()} reaches. While one is open, kernels of this rank may be waiting. */
    public Watch newWatch(Duration deadline, Cleanup owner) {
        Object process = topology.process();
        if (process != null) {
            Reclaimer.hold(process);
            owner.add(() -> Reclaimer.release(process));
        }
        Watch watch = new Watch(backend, deadline, owner);
        synchronized (watches) {
            watches.add(watch);
            if (aborted) {
                watch.abort();
            }
        }
        owner.add(() -> {
            synchronized (watches) {
                watches.remove(watch);
            }
        });
        return watch;
    }

    /** Has {@code close} run when this communicator closes, unless {@code owner} is cleaned up first. */
    public void closeFirst(Runnable close, Cleanup owner) {
        dependents.add(close);
        owner.add(() -> dependents.remove(close));
    }

    @Override
    public Tensor allocate(DType dtype, long... shape) {
        beginCollective("allocate", Map.of());
        Window window = windows.create("allocate", () -> DenseTensor.bytesOf(dtype, shape));
        Cleanup cleanup = new Cleanup();
        cleanup.add(window::close);
        Tensor tensor = DenseTensor.owning(backend, window.address(), cleanup::close, dtype, shape);
        closeFirst(tensor::close, cleanup);
        return tensor;
    }

    @Override
    public void barrier() {
        beginCollective("barrier", Map.of());
    }

    @Override
    public void abort() {
        bootstrap.abort();
        synchronized (watches) {
            aborted = true;
            watches.forEach(Watch::abort);
        }
    }

    @Override
    public void close() {
        if (closed) {
            return;
        }
        closed = true;
        bootstrap.close();
        try {
            while (!dependents.isEmpty()) {
                dependents.remove(dependents.size() - 1).run();
            }
        } finally {
            windows.close();
        }
    }
}
