package dev.shunt.comm.internal.nccl;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;

/**
 * Grouped sends and receives on one NCCL communicator. NCCL's kernels have no deadline, so a watchdog gives them one.
 * It follows a flag that the stream itself sets around each exchange, and so sees replayed graphs too.
 */
final class NcclExchange implements Exchange {
    private static final long WATCHDOG_PERIOD_NS = 20_000_000;

    // Values of the flag. The watchdog marks a running exchange as seen, to tell it from the next one.
    private static final byte IDLE = 0;
    private static final byte RUNNING = 1;
    private static final long SEEN = 2;

    private final Backend backend;
    private final WaitGuard guard;
    private final List<Integer> peers;
    private final long flag;
    private final NcclCommunicator communicator;
    private final CompletableFuture<Boolean> watchdogEnded = new CompletableFuture<>();
    private final Thread watchdog = new Thread(this::runWatchdog, "shunt-nccl-watchdog");
    private volatile boolean closed;

    NcclExchange(TransportContext context, NcclCommunicator communicator, WaitGuard guard, Cleanup owner) {
        this.communicator = communicator;
        this.guard = guard;
        backend = context.backend();
        peers = context.internodePeers();
        flag = owner.add(backend.allocateMapped(Long.BYTES), Allocation::release)
                .address();
        watchdog.setDaemon(true);
        watchdog.start();
        owner.add(this::close);
    }

    @Override
    public void enqueue(ExchangeBuffers buffers, long offset, long bytes, long exchangeTags, Stream on) {
        if (closed) {
            throw new ShuntException("the exchange is closed");
        }
        BackendStream queue = (BackendStream) on;
        queue.fill(flag, 1, RUNNING);
        communicator.enqueue(buffers, offset, bytes, exchangeTags, on);
        queue.fill(flag, 1, IDLE);
        guard.showAbortTo(queue);
    }

    private void runWatchdog() {
        try {
            guard();
        } finally {
            watchdogEnded.complete(true);
        }
    }

    private void guard() {
        long seenNs = System.nanoTime();
        while (!closed) {
            if (HostMemory.compareAndSet(flag, RUNNING, SEEN) || HostMemory.loadAcquire(flag) == IDLE) {
                seenNs = System.nanoTime();
            } else {
                Optional<String> failure = failureSince(seenNs);
                if (failure.isPresent()) {
                    guard.abort(failure.get()); // first, so that the kernel after the exchange does not read what never
                    // came
                    communicator.abort();
                    return;
                }
            }
            LockSupport.parkNanos(WATCHDOG_PERIOD_NS);
        }
    }

    /** Why the exchange that has been running since then will not end, if it will not. */
    private Optional<String> failureSince(long startNs) {
        boolean late = System.nanoTime() - startNs > guard.timeout().toNanos();
        return peers.stream()
                .flatMap(peer -> guard.rootCause().troubleOf(peer).stream())
                .findFirst()
                .or(communicator::asyncError)
                .or(() -> Optional.of("NCCL waited " + Deadline.describe(guard.timeout()) + " for one of ranks " + peers
                                + "; it has died or did not make the same call")
                        .filter(unused -> late || guard.isAborted()));
    }

    private void close() {
        try {
            backend.synchronize(); // the watchdog bounds this
        } finally {
            closed = true;
            LockSupport.unpark(watchdog);
            watchdogEnded.join(); // it reads the flag, so not even an interruption may cut this short
        }
    }
}
