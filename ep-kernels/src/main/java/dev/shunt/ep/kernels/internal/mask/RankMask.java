package dev.shunt.ep.kernels.internal.mask;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.BitSet;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Which ranks a masking group still counts, as one rank sees it. The device half is {@code ep/rank_mask.cuh}.
 *
 * <pre>
 * pinned:  | generation | skipped operations | state [ranks] |
 * </pre>
 */
public final class RankMask {
    /** Shorter deadlines would be lost in the failure detector's own period. */
    public static final Duration LEAST_TIMEOUT = Duration.ofMillis(100);

    public static final StructLayout STRUCT = new StructLayout("shunt::ep::RankMask");
    private static final int GENERATION = STRUCT.int64("generation");
    private static final int SKIPPED = STRUCT.int64("skippedOperations");
    private static final int STATES = STRUCT.bytes();

    // States.
    public static final long ACTIVE = 0;
    public static final long LATE = 1;
    public static final long LOST = 2;
    public static final long LEFT_OUT = 3;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::ep::kLate", LATE),
            new Fact("shunt::ep::kLost", LOST),
            new Fact("shunt::ep::kLeftOut", LEFT_OUT),
            new Fact("shunt::ep::kStallDeadlines", HostMaskBarrier.STALL_DEADLINES));

    private final int rank;
    private final WaitGuard guard;
    private final long address;
    private final Signals signals;
    private final BitSet logged = new BitSet();
    private boolean closed;

    /** Part of a collective, before any lane has signals. */
    public RankMask(CommunicatorImpl comm, WaitGuard guard, String call, Cleanup owner) {
        rank = comm.rank();
        this.guard = guard;
        long bytes = STATES + (long) comm.size() * Long.BYTES;
        address = comm.collectives()
                .together(call, () -> owner.add(comm.device().allocateMapped(bytes), Allocation::release))
                .address();
        HostMemory.fill(address, bytes, (byte) 0);
        beginGeneration(1, comm.topology());
        guard.maskLostPeers(this::logMasks);
        owner.add(this::stopLogging);
        signals = owner.add(new Signals(comm, guard, call), Signals::close);
    }

    public long address() {
        return address;
    }

    /** The group's own, by which ranks evict a peer or extend its deadline. */
    public Signals signals() {
        return signals;
    }

    public long generation() {
        return HostMemory.loadAcquire(address + GENERATION);
    }

    public long stateOf(int peer) {
        return HostMemory.loadAcquire(address + STATES + (long) peer * Long.BYTES);
    }

    public void setState(int peer, long state) {
        HostMemory.storeRelease(address + STATES + (long) peer * Long.BYTES, state);
    }

    public long skippedOperations() {
        return HostMemory.loadAcquire(address + SKIPPED);
    }

    /** For host kernels. */
    public void countSkippedOperation() {
        HostMemory.storeRelease(address + SKIPPED, skippedOperations() + 1);
    }

    /** Makes every rank active that is not vacant. No kernel may be running. */
    public synchronized void beginGeneration(long generation, Topology topology) {
        IntStream.range(0, guard.ranks()).forEach(peer -> setState(peer, topology.isVacant(peer) ? LEFT_OUT : ACTIVE));
        logged.clear();
        HostMemory.storeRelease(address + GENERATION, generation);
    }

    private synchronized void stopLogging() {
        logMasks();
        closed = true;
    }

    private synchronized boolean logMasks() {
        for (int peer = 0; !closed && peer < guard.ranks(); peer++) {
            long state = stateOf(peer);
            if (state != ACTIVE && !logged.get(peer)) {
                logged.set(peer);
                log(peer, state);
            }
        }
        return !logged.isEmpty();
    }

    private void log(int peer, long state) {
        if (state != LEFT_OUT) {
            String why = state == LOST
                    ? guard.rootCause().causeOf(peer)
                    : "it missed its deadline of " + Deadline.describe(guard.timeout());
            System.getLogger("dev.shunt")
                    .log(Level.WARNING, "rank " + rank + " has masked rank " + peer + ", because " + why);
        }
    }
}
