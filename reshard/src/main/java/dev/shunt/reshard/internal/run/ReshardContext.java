package dev.shunt.reshard.internal.run;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.nccl.NcclNetwork;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.reshard.internal.program.Buckets;
import dev.shunt.reshard.internal.program.ProgramStructs;
import dev.shunt.reshard.internal.program.WindowLayout;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** What all of a resharder's plans share on one rank: its signals, its buckets, and its way to far peers. */
public final class ReshardContext {
    final CommunicatorImpl team;
    final WaitGuard watch;
    private final Buckets buckets;
    private final Window signals;
    private final Cleanup staging = new Cleanup();
    private @Nullable Region farSignals;
    private @Nullable Ring ring;
    private @Nullable Exchange exchange;
    private @Nullable Window outboxes;
    private @Nullable Region farBuckets;
    private @Nullable Consumer<ByteBuffer> hostKernel;

    /** Part of a collective. */
    public ReshardContext(CommunicatorImpl team, Buckets buckets, Duration timeout, String call, Cleanup owner) {
        this.team = team;
        this.buckets = buckets;
        watch = team.collectives().together(call, () -> team.newWatch(timeout, new RunNarrator(), owner));
        long bytes = WindowLayout.signalBytes(team.size());
        signals = owner.add(team.windows().createZeroed(call, bytes), Window::close);
        owner.add(this::releaseBuckets);
        if (!buckets.anyFar()) {
            return;
        }
        if (team.network(call) instanceof ProxyNetwork oneSided) {
            farSignals = oneSided.newRegion(call, bytes, owner);
            ring = team.collectives().together(call, () -> oneSided.newRing(team.device(), watch, owner));
        } else {
            exchange = ((NcclNetwork) team.network(call)).newExchange(call, watch, owner);
        }
    }

    /** Part of a collective. They are kept from then on. */
    public void ensureBuckets(String call) {
        if (outboxes != null) {
            return;
        }
        try (Cleanup onFailure = new Cleanup()) {
            Window window = onFailure.add(team.windows().create(call, buckets::windowBytes), Window::close);
            farBuckets = buckets.anyFar() ? team.network(call).newRegion(call, buckets.regionBytes(), onFailure) : null;
            outboxes = window;
            staging.add(onFailure.transfer()::close);
        }
    }

    /** See {@link WaitGuard#shut}. */
    public void shut() {
        watch.shut();
    }

    /** No kernel may be running. */
    public void releaseBuckets() {
        outboxes = null;
        farBuckets = null;
        staging.close();
    }

    public long stagingBytes() {
        return outboxes == null ? 0 : buckets.windowBytes() + buckets.regionBytes();
    }

    public Buckets buckets() {
        return buckets;
    }

    public WindowLayout board() {
        return new WindowLayout(
                signals::addressOf,
                rank -> requireNonNull(outboxes).addressOf(rank),
                farSignals == null ? 0 : farSignals.address(),
                farBuckets == null ? 0 : farBuckets.address(),
                exchange != null);
    }

    /** Why runs have failed, if they have. Makes no CUDA call. */
    public @Nullable String failure() {
        return watch.failure();
    }

    /** One for all plans, since it has large buffers, and the gate lets in one run at a time. */
    Consumer<ByteBuffer> hostKernel() {
        if (hostKernel == null) {
            hostKernel = watch.gate().around(new HostRun(watch, ring));
        }
        return hostKernel;
    }

    Exchange exchange() {
        return requireNonNull(exchange);
    }

    void bind(ByteBuffer arguments) {
        watch.writeArgument(arguments, ProgramStructs.WATCH);
        arguments.putLong(ProgramStructs.EPOCHS, signals.address() + WindowLayout.epochsOffset(team.size()));
        arguments.putLong(ProgramStructs.ROSTER, signals.address() + WindowLayout.rosterOffset(team.size()));
        if (ring != null) {
            ring.writeArgument(arguments, ProgramStructs.GIN);
            arguments
                    .putInt(
                            ProgramStructs.SIGNAL_REGION,
                            requireNonNull(farSignals).id())
                    .putInt(ProgramStructs.BUCKET_REGION, farBuckets == null ? 0 : farBuckets.id());
        }
    }

    private static final class RunNarrator implements FaultFormatter {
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
