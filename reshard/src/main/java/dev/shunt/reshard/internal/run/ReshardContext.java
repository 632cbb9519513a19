package dev.shunt.reshard.internal.run;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.SleepableMemory;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Mapping;
import dev.shunt.reshard.internal.program.Buckets;
import dev.shunt.reshard.internal.program.ProgramStructs;
import dev.shunt.reshard.internal.program.WindowLayout;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** What all of a resharder's plans share on one rank: its signals, its buckets, and its way to internode peers. */
public final class ReshardContext {
    final CommunicatorImpl comm;
    final WaitGuard guard;
    private final Buckets buckets;
    private final Window signals;
    private final Lifetime lifetime = new Lifetime("a Resharder", null, null);
    private final SleepableMemory memory;
    private final Cleanup staging = new Cleanup();
    private long ownBytes;
    private @Nullable Region internodeSignals;
    private @Nullable Ring ring;
    private @Nullable Exchange exchange;
    private @Nullable Window sendBuffers;
    private @Nullable Region internodeBuckets;
    private @Nullable Consumer<ByteBuffer> hostKernel;

    /** Part of a collective. */
    public ReshardContext(CommunicatorImpl comm, Buckets buckets, Duration timeout, String call, Cleanup owner) {
        this.comm = comm;
        this.buckets = buckets;
        guard = comm.collectives().together(call, () -> comm.newWaitGuard(timeout, new RunFaultFormatter(), owner));
        memory = new SleepableMemory(comm.collectives(), comm.device(), guard, lifetime);
        long bytes = WindowLayout.signalBytes(comm.size());
        signals = owner.add(comm.windows().createZeroed(call, bytes), Window::close);
        owner.add(this::releaseBuckets);
        if (!buckets.multiNode()) {
            return;
        }
        Network network = comm.network(call);
        if (network.isOneSided()) {
            internodeSignals = network.newSignalRegion(call, bytes, owner);
            ring = comm.collectives().together(call, () -> network.openRing(comm.device(), guard, owner));
        } else {
            exchange = network.openExchange(call, guard, owner);
        }
    }

    /** Part of a collective. They are kept from then on. */
    public void ensureBuckets(String call) {
        if (sendBuffers != null) {
            return;
        }
        try (Cleanup onFailure = new Cleanup()) {
            Window window = onFailure.add(memory.add(comm.windows().create(call, buckets::windowBytes)), Window::close);
            internodeBuckets =
                    buckets.multiNode() ? comm.network(call).newRegion(call, buckets.regionBytes(), onFailure) : null;
            if (internodeBuckets != null) {
                comm.network(call).sleepWith(memory, internodeBuckets, onFailure);
            }
            sendBuffers = window;
            staging.add(onFailure.transfer()::close);
        }
    }

    /** Memory for this rank alone, which is given back with the buckets, and so keeps nothing between runs. */
    public long allocateSleepable(long bytes, Cleanup owner) {
        Mapping mapping = comm.device().windowMemory().allocate(bytes, false);
        owner.add(mapping.memory()::release);
        memory.add(
                new SleepableMemory.Part() {
                    @Override
                    public void sleep() {
                        mapping.sleep();
                    }

                    @Override
                    public void wake(String call) {
                        mapping.wake("");
                    }
                },
                owner);
        ownBytes += bytes;
        owner.add(() -> ownBytes -= bytes);
        return mapping.memory().address();
    }

    /** See {@link WaitGuard#shut}. */
    public void shut() {
        guard.shut();
    }

    /** No kernel may be running. */
    public void releaseBuckets() {
        sendBuffers = null;
        internodeBuckets = null;
        staging.close();
    }

    public long stagingBytes() {
        return lifetime.isAsleep()
                ? 0
                : ownBytes + (sendBuffers == null ? 0 : buckets.windowBytes() + buckets.regionBytes());
    }

    /** What it gives back while it sleeps. */
    public SleepableMemory memory() {
        return memory;
    }

    /** A graph that is being captured is told too, and so asks again at each launch. */
    public boolean isAsleep() {
        return lifetime.use() && lifetime.isAsleep();
    }

    public Buckets buckets() {
        return buckets;
    }

    public WindowLayout windowLayout() {
        return new WindowLayout(
                signals::addressOf,
                rank -> requireNonNull(sendBuffers).addressOf(rank),
                internodeSignals == null ? 0 : internodeSignals.address(),
                internodeBuckets == null ? 0 : internodeBuckets.address(),
                exchange != null);
    }

    /** Why runs have failed, if they have. Makes no CUDA call. */
    public @Nullable String failure() {
        return guard.failure();
    }

    /** One for all plans, since it has large buffers, and the lock lets in one run at a time. */
    Consumer<ByteBuffer> hostKernel() {
        if (hostKernel == null) {
            hostKernel = guard.hostKernelLock().around(new HostRun(guard, ring));
        }
        return hostKernel;
    }

    Exchange exchange() {
        return requireNonNull(exchange);
    }

    void bind(ByteBuffer arguments) {
        guard.writeArgument(arguments, ProgramStructs.GUARD);
        arguments.putLong(ProgramStructs.EPOCHS, signals.address() + WindowLayout.epochsOffset(comm.size()));
        arguments.putLong(ProgramStructs.ROSTER, signals.address() + WindowLayout.rosterOffset(comm.size()));
        if (ring != null) {
            ring.writeArgument(arguments, ProgramStructs.GIN);
            arguments
                    .putInt(
                            ProgramStructs.SIGNAL_REGION,
                            requireNonNull(internodeSignals).id())
                    .putInt(ProgramStructs.BUCKET_REGION, internodeBuckets == null ? 0 : internodeBuckets.id());
        }
    }

    private static final class RunFaultFormatter implements FaultFormatter {
        @Override
        public String nameOf(int operation) {
            return "a reshard";
        }

        @Override
        public String describe(Fault fault, Duration timeout) {
            return fault.kind() == Fault.Kind.TIMEOUT
                    ? "a reshard waited " + Deadline.describe(timeout) + " for rank " + fault.subject() + " ("
                            + ProgramStructs.describeWait(fault.seen(), fault.expected())
                            + "), which has died or did not run the plan"
                    : "a reshard met rank " + fault.subject()
                            + " in another plan; ranks must run their plans in the same order";
        }
    }
}
