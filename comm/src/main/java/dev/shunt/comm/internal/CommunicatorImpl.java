package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.failure.FailureDetector;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.failure.RootCause;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.MemorySharing;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.rendezvous.ElasticBootstrap;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DeferredFrees;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.internal.Require;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** The one implementation of {@link Communicator}, with what Shunt's own modules need of it. */
public final class CommunicatorImpl implements Communicator {
    private final Backend backend;
    private final Bootstrap bootstrap;
    private final @Nullable Admission admission;
    private final CommOptions options;
    private final Collectives collectives;
    private final WindowTable windows;
    private final FailureDetector detector;
    private final List<Runnable> dependents = Collections.synchronizedList(new ArrayList<>());
    private final Cleanup untilClosed = new Cleanup();
    private Topology topology;
    private @Nullable Network network;
    private SchedulingHook hook = SchedulingHook.NONE;
    private int collectiveCalls;
    private boolean closed;

    CommunicatorImpl(Backend backend, Bootstrap bootstrap, Topology topology, CommOptions options) {
        this.backend = backend;
        this.bootstrap = bootstrap;
        this.topology = topology;
        this.options = options;
        collectives = new Collectives(bootstrap, options.timeout());
        MemorySharing sharing = new MemorySharing(backend, options.allocator(), topology.manyProcesses());
        windows = new WindowTable(backend, bootstrap, collectives, sharing, topology);
        admission =
                bootstrap instanceof ElasticBootstrap elastic ? new Admission(this, elastic, topology.members()) : null;
        detector = new FailureDetector(bootstrap, topology.gpuThreads() && admission == null);
    }

    public static CommunicatorImpl of(Communicator communicator) {
        return (CommunicatorImpl) communicator;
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
        return options.timeout();
    }

    /** Whether the environment turns counters on. */
    public boolean counts() {
        return CommOptions.asksForCounters(options.settings());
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
        checkOpen(call);
        collectives.open(call, fields, timeout());
        collectiveCalls++;
        detector.allAnswered();
        if (topology.manyProcesses()) {
            windows.releaseUnused(call);
        }
        if (topology.gpuThreads()) {
            collectives.together(call, () -> {
                DeferredFrees.drain(topology.commId());
                return call;
            });
        }
    }

    private void checkOpen(String call) {
        if (closed) {
            throw new IllegalStateException("rank " + rank() + ": " + call + " needs an open communicator");
        }
    }

    public boolean isElastic() {
        return admission != null;
    }

    @Override
    public boolean admit() {
        return admit(Optional.empty());
    }

    /** The same; with {@code patience}, it goes on without the ranks that have not come after that long. */
    public boolean admit(Optional<Duration> patience) {
        checkOpen("admit");
        if (admission == null) {
            throw new IllegalStateException(
                    "rank " + rank() + ": admit needs a communicator that was built with elastic()");
        }
        return admission.admit(patience);
    }

    /** Gives {@code part} its share in each admission, until {@code owner} is cleaned up. */
    public void rejoin(Rejoinable part, Cleanup owner) {
        if (admission != null) {
            admission.add(part, owner);
        }
    }

    /** Part of an admission. */
    void moveTo(Topology next, long callsOfTheOthers) {
        boolean knewOfThreads = topology.gpuThreads();
        topology = next;
        if (topology.gpuThreads() && !knewOfThreads) {
            deferFrees(untilClosed); // for the guards that it made while it was alone
        }
        collectiveCalls = (int) callsOfTheOthers;
    }

    @Nullable
    Network startedNetwork() {
        return network;
    }

    /** How many have been opened, which is the same on every rank. */
    public int collectiveCalls() {
        return collectiveCalls;
    }

    /** For tests, on the guards that are made from now on. */
    public void setSchedulingHook(SchedulingHook observer) {
        hook = observer;
    }

    /**
     * A guard that {@link #abort()} and news of the peers reach; one to a collective call. While one is open, kernels
     * of this rank may be waiting.
     */
    public WaitGuard newWaitGuard(Duration deadline, FaultFormatter formatter, Cleanup owner) {
        if (topology.gpuThreads()) {
            deferFrees(owner);
        }
        WaitGuard guard = new WaitGuard(backend, new RootCause(rank(), size(), formatter), hook, deadline, owner);
        detector.guard(collectiveCalls, guard, owner);
        owner.add(() -> {
            if (!topology.gpuThreads()) {
                backend.synchronize(); // while the news can still end a wait
            }
        });
        return guard;
    }

    private void deferFrees(Cleanup until) {
        Object commId = topology.commId();
        DeferredFrees.hold(commId);
        until.add(() -> DeferredFrees.release(commId));
    }

    /** Part of a collective: undoes every rank's failure of a guard. None of its kernels may be running. */
    public void revive(String call, WaitGuard guard) {
        collectives.together(call, () -> {
            detector.revive(guard);
            return call;
        });
        detector.forgive(guard);
    }

    /** Has {@code close} run when this communicator closes, unless {@code owner} is cleaned up first. */
    public void closeFirst(Runnable close, Cleanup owner) {
        dependents.add(close);
        owner.add(() -> dependents.remove(close));
    }

    @Override
    public Tensor allocate(DType dtype, long... shape) {
        return allocate(UnaryOperator.identity(), dtype, shape);
    }

    /** Collective: the same, showing the window to {@code adopter}. */
    public Tensor allocate(UnaryOperator<Window> adopter, DType dtype, long... shape) {
        Require.nonNull(dtype, "dtype");
        Require.nonNull(shape, "shape");
        beginCollective("allocate", Map.of());
        Window window = adopter.apply(windows.create("allocate", () -> DenseTensor.bytesOf(dtype, shape)));
        return tensorIn(window, close -> DenseTensor.owning(backend, window.address(), close, dtype, shape));
    }

    @Override
    public Tensor register(Tensor tensor) {
        DenseTensor viewed = DenseTensor.of(Require.nonNull(tensor, "tensor"));
        beginCollective("register", Map.of());
        return tensorIn(windows.register("register", viewed), close -> viewed.closeableView(backend, close));
    }

    CommOptions options() {
        return options;
    }

    FailureDetector detector() {
        return detector;
    }

    private Tensor tensorIn(Window window, Function<Runnable, Tensor> closing) {
        Cleanup cleanup = new Cleanup();
        cleanup.add(window::close);
        Tensor tensor = closing.apply(cleanup::close);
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
        detector.failWaits("the communicator was aborted");
        detector.quit("rank " + rank() + " was aborted");
    }

    /** Part of a collective: the way to internode peers, which is started when it is first asked for. */
    public Network network(String call) {
        if (network == null) {
            network = Transports.start(transportContext(), call);
        }
        return network;
    }

    public TransportContext transportContext() {
        return new TransportContext(
                rank(),
                topology,
                backend,
                collectives,
                options.settings(),
                timeout(),
                options.token(),
                options.inElasticJob(),
                detector);
    }

    @Override
    public void close() {
        if (closed) {
            return;
        }
        closed = true;
        detector.guards().forEach(WaitGuard::shut);
        // In reverse: work in flight ends, and what it sent leaves, before the peers are told to stop waiting.
        try (Cleanup rest = new Cleanup()) {
            rest.add(untilClosed::close);
            rest.add(windows::close);
            rest.add(bootstrap::close);
            rest.add(detector::close);
            if (network != null) {
                rest.add(network::close);
            }
            List.copyOf(dependents).forEach(rest::add);
        }
    }
}
