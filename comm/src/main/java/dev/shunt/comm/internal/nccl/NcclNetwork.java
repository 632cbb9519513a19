package dev.shunt.comm.internal.nccl;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Leases;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Future;

/**
 * A two-sided network. Each lane has a NCCL communicator. Its regions are plain device memory, which never sleeps: NCCL
 * may have registered it for a graph.
 */
public final class NcclNetwork implements Network {
    // How long closing waits, once some peer is known to be lost.
    private static final long SHORT_PATIENCE_NS = 1_000_000_000;

    private final TransportContext context;
    private final Set<NcclCommunicator> communicators = new HashSet<>();

    // A communicator may still be sending when its own rank has closed the exchange, but not when all have.
    private final Leases leases;
    private int exchangesMade;

    NcclNetwork(TransportContext context) {
        this.context = context;
        leases = new Leases(context.collectives());
    }

    @Override
    public String describe() {
        return "nccl (" + Nccl.load() + ")";
    }

    @Override
    public Region newRegion(String call, long bytes, Cleanup owner) {
        return context.collectives().together(call, () -> {
            long address = owner.add(context.backend().allocateBytes(bytes), Allocation::release)
                    .address();
            context.backend().fill(address, bytes, (byte) 0);
            return new Region(0, address, bytes, false);
        });
    }

    @Override
    public boolean isOneSided() {
        return false;
    }

    @Override
    public Exchange openExchange(String call, WaitGuard guard, Cleanup owner) {
        leases.releaseUnused(call);
        Cleanup lease = new Cleanup();
        leases.hold(exchangesMade++, lease, owner);
        byte[] id = context.gather(call, () -> context.rank() == 0 ? NcclCommunicator.newId() : new byte[0])
                .get(0);
        return context.collectives().together(call, () -> {
            NcclCommunicator communicator = new NcclCommunicator(context, id, lease);
            communicators.add(communicator);
            lease.add(() -> communicators.remove(communicator));
            return new NcclExchange(context, communicator, guard, owner);
        });
    }

    /** Waits until what this rank has sent has left it, since peers may be waiting for that. */
    @Override
    public void close() {
        try (leases) {
            List<Future<?>> endings = communicators.stream()
                    .<Future<?>>map(NcclCommunicator::destroy)
                    .toList();
            long startNs = System.nanoTime();
            while (!endings.stream().allMatch(Future::isDone) && Deadline.pause(startNs, patienceNs())) {
                Thread.onSpinWait();
            }
        }
    }

    private long patienceNs() {
        long timeoutNs = context.timeout().toNanos();
        return context.detector().isTroubled() ? Math.min(timeoutNs, SHORT_PATIENCE_NS) : timeoutNs;
    }
}
