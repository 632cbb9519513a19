package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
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
 * Which ranks a masking group still counts, as one rank sees it. The device half is in {@code ll/roll_call.cuh}.
 *
 * <pre>
 * pinned:  | era | standing [ranks] |
 * </pre>
 */
public final class Membership {
    /** Shorter deadlines would be lost in the sentinel's own period. */
    public static final Duration LEAST_TIMEOUT = Duration.ofMillis(100);

    public static final StructLayout STRUCT = new StructLayout("shunt::ll::Membership");
    private static final int ERA = STRUCT.int64("era");
    private static final int STANDINGS = STRUCT.bytes();

    // An era has room for this many bits of operations, so its first epoch is above all that any rank has reached.
    private static final int ERA_SHIFT = 40;

    // Standings.
    public static final long ACTIVE = 0;
    public static final long LATE = 1;
    public static final long LOST = 2;
    public static final long LEFT_OUT = 3;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::ll::kLate", LATE),
            new Fact("shunt::ll::kLost", LOST),
            new Fact("shunt::ll::kLeftOut", LEFT_OUT));

    private final int rank;
    private final Watch watch;
    private final long address;
    private final Signals signals;
    private final BitSet logged = new BitSet();
    private boolean closed;

    /** Part of a collective, before any lane has signals. */
    public Membership(Team team, Watch watch, String call, Cleanup owner) {
        rank = team.rank();
        this.watch = watch;
        long bytes = STANDINGS + (long) team.size() * Long.BYTES;
        address = team.collectives()
                .together(call, () -> owner.add(team.device().allocateMapped(bytes), Allocation::release))
                .address();
        HostMemory.fill(address, bytes, (byte) 0);
        HostMemory.storeRelease(address + ERA, 1);
        watch.maskLostPeers(this::logMasks);
        owner.add(this::stopLogging);
        signals = owner.add(new Signals(team, watch, call), Signals::close);
    }

    public long address() {
        return address;
    }

    /** The group's own, by which ranks evict and excuse. */
    public Signals signals() {
        return signals;
    }

    public long era() {
        return HostMemory.loadAcquire(address + ERA);
    }

    public long standingOf(int peer) {
        return HostMemory.loadAcquire(address + STANDINGS + (long) peer * Long.BYTES);
    }

    public void setStanding(int peer, long standing) {
        HostMemory.storeRelease(address + STANDINGS + (long) peer * Long.BYTES, standing);
    }

    /** Makes every rank active, and returns the epoch that lanes go on from. No kernel may be running. */
    public synchronized long beginEra() {
        IntStream.range(0, watch.ranks()).forEach(peer -> setStanding(peer, ACTIVE));
        logged.clear();
        HostMemory.storeRelease(address + ERA, era() + 1);
        return era() << ERA_SHIFT;
    }

    private synchronized void stopLogging() {
        logMasks();
        closed = true;
    }

    private synchronized boolean logMasks() {
        for (int peer = 0; !closed && peer < watch.ranks(); peer++) {
            long standing = standingOf(peer);
            if (standing != ACTIVE && !logged.get(peer)) {
                logged.set(peer);
                log(peer, standing);
            }
        }
        return !logged.isEmpty();
    }

    private void log(int peer, long standing) {
        if (standing != LEFT_OUT) {
            String why = standing == LOST
                    ? watch.blame().causeOf(peer)
                    : "it missed its deadline of " + Deadline.describe(watch.timeout());
            System.getLogger("dev.shunt")
                    .log(Level.WARNING, "rank " + rank + " has masked rank " + peer + ", because " + why);
        }
    }
}
