package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.SleepableMemory;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.counters.CounterBuffer;
import org.jspecify.annotations.Nullable;

/** What a group and its handles share: whether it is open and sound, its counters, and its handles' memory. */
public final class GroupState {
    private final CommunicatorImpl comm;
    private final EpFaultFormatter formatter;
    private final WaitGuard guard;
    private final @Nullable CounterBuffer counters;
    private final HandleMemory handleMemory;
    private final Lifetime lifetime = new Lifetime("an EpGroup", null, null);
    private final SleepableMemory memory;
    private int readmissions;

    /** For use inside a collective. */
    public GroupState(CommunicatorImpl comm, EpConfig config, Placement placement, Cleanup owner) {
        this.comm = comm;
        formatter = new EpFaultFormatter(comm.rank());
        guard = comm.newWaitGuard(config.timeout().orElse(comm.timeout()), formatter, owner);
        counters = config.counters() || comm.counts()
                ? new CounterBuffer(comm.device(), comm.rank(), placement, guard, owner)
                : null;
        memory = new SleepableMemory(comm.collectives(), comm.device(), guard, lifetime);
        handleMemory = new HandleMemory(comm.device(), owner);
    }

    public CommunicatorImpl comm() {
        return comm;
    }

    public WaitGuard guard() {
        return guard;
    }

    /** Null unless they are on. */
    public @Nullable CounterBuffer counters() {
        return counters;
    }

    /** The same, for a call that needs them. */
    public CounterBuffer counters(String call) {
        if (counters == null) {
            throw new IllegalStateException("rank " + comm.rank() + ": " + call
                    + " needs a group that was created with counters(true), or SHUNT_COUNTERS=1");
        }
        return counters;
    }

    public HandleMemory handleMemory() {
        return handleMemory;
    }

    /** What it gives back while it sleeps. */
    public SleepableMemory memory() {
        return memory;
    }

    public Lifetime lifetime() {
        return lifetime;
    }

    /** What a handle had in hand before the last of these is void. */
    int readmissions() {
        return readmissions;
    }

    public void countReadmission() {
        readmissions++;
    }

    public void checkErrors() {
        checkHealthy("checkErrors");
        Fault fault = guard.takeInputFault();
        if (fault != null) {
            throw new ShuntException("rank " + comm.rank() + ": " + formatter.describe(fault, guard.timeout()));
        }
    }

    void checkHealthy(String call) {
        checkAwake(call);
        checkNotFailed();
    }

    public void checkNotFailed() {
        String failure = guard.failure();
        if (failure != null) {
            throw new ShuntException("rank " + comm.rank() + ": " + failure);
        }
    }

    public void checkAwake(String call) {
        checkOpen(call);
        if (lifetime.isAsleep()) {
            throw new IllegalStateException(
                    "rank " + comm.rank() + ": " + call + " needs a group that is awake; call wake first");
        }
    }

    public void checkOpen(String call) {
        if (!lifetime.use()) {
            throw new IllegalStateException("rank " + comm.rank() + ": " + call + " needs an open group");
        }
    }
}
