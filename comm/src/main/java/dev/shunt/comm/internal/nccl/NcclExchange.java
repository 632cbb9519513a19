package dev.shunt.comm.internal.nccl;

import static dev.shunt.comm.internal.nccl.Nccl.check;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.far.Exchange;
import dev.shunt.comm.internal.far.Site;
import dev.shunt.comm.internal.far.Swap;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.WorkQueue;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.locks.LockSupport;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.nccl;
import org.bytedeco.cuda.nccl.ncclComm;
import org.bytedeco.cuda.nccl.ncclUniqueId;
import org.bytedeco.javacpp.Pointer;

/**
 * Grouped sends and receives on one NCCL communicator. NCCL's kernels have no deadline, so a watchdog gives them one.
 * It follows a flag that the stream itself sets around each exchange, and so sees replayed graphs too.
 */
final class NcclExchange implements Exchange {
    private static final int ID_BYTES = 128;
    private static final long WATCH_PERIOD_NS = 20_000_000;
    private static final Duration CLOSING_TIME = Duration.ofSeconds(5);

    // Values of the flag. The watchdog marks a running exchange as seen, to tell it from the next one.
    private static final byte IDLE = 0;
    private static final byte RUNNING = 1;
    private static final long SEEN = 2;

    private final Backend backend;
    private final Watch watch;
    private final List<Integer> peers;
    private final long flag;
    private final ncclComm communicator = new ncclComm();
    private final Cursor cursor = new Cursor();
    private final StreamCursor stream = new StreamCursor();
    private final Thread watchdog = new Thread(this::watch, "shunt-nccl-watchdog");
    private volatile boolean closed;
    private boolean released;

    NcclExchange(Site site, byte[] id, Watch watch, Cleanup owner) {
        this.watch = watch;
        backend = site.backend();
        peers = site.farPeers();
        flag = owner.add(backend.allocateMapped(Long.BYTES), Allocation::release)
                .address();
        long scratch = owner.add(backend.allocateMapped(ID_BYTES + 2L * site.size()), Allocation::release)
                .address();
        HostMemory.write(scratch, ByteBuffer.wrap(id));
        Nccl.within(site.timeout(), backend, "starting NCCL", () -> {
            ncclUniqueId unique = new ncclUniqueId(NativeHeap.pointerTo(scratch));
            check(nccl.ncclCommInitRank(communicator, site.size(), unique, site.rank()), "ncclCommInitRank");
            // NCCL connects to a peer at the first exchange, which must not be in a step.
            try (Stream warmUp = backend.newStream()) {
                enqueue(Swap.among(peers, scratch + ID_BYTES, scratch + ID_BYTES + site.size(), 1), 0, 1, warmUp);
                warmUp.synchronize();
            }
        });
        watchdog.setDaemon(true);
        watchdog.start();
        owner.add(this::close);
    }

    static byte[] newId() {
        Allocation memory = NativeHeap.allocate(ID_BYTES);
        try {
            check(nccl.ncclGetUniqueId(new ncclUniqueId(NativeHeap.pointerTo(memory.address()))), "ncclGetUniqueId");
            byte[] id = new byte[ID_BYTES];
            HostMemory.read(memory.address(), ByteBuffer.wrap(id));
            return id;
        } finally {
            memory.release();
        }
    }

    @Override
    public synchronized void enqueue(Swap swap, long offset, long bytes, Stream on) {
        if (released) {
            throw new ShuntException(Objects.requireNonNullElse(watch.failure(), "the exchange is closed"));
        }
        WorkQueue queue = (WorkQueue) on;
        queue.fill(flag, 1, RUNNING);
        stream.moveTo(on.handle());
        check(nccl.ncclGroupStart(), "ncclGroupStart");
        try {
            for (int i = 0; i < swap.sends().size(); i++) {
                Swap.End end = swap.sends().get(i);
                check(
                        nccl.ncclSend(
                                cursor.at(end.address() + offset),
                                Math.min(bytes, end.mostBytes()),
                                nccl.ncclUint8,
                                end.peer(),
                                communicator,
                                stream),
                        "ncclSend");
            }
            for (int i = 0; i < swap.receives().size(); i++) {
                Swap.End end = swap.receives().get(i);
                check(
                        nccl.ncclRecv(
                                cursor.at(end.address() + offset),
                                Math.min(bytes, end.mostBytes()),
                                nccl.ncclUint8,
                                end.peer(),
                                communicator,
                                stream),
                        "ncclRecv");
            }
        } finally {
            check(nccl.ncclGroupEnd(), "ncclGroupEnd");
        }
        queue.fill(flag, 1, IDLE);
        watch.showAbortTo(queue);
    }

    private void watch() {
        long seenNs = System.nanoTime();
        while (!closed) {
            if (HostMemory.compareAndSet(flag, RUNNING, SEEN) || HostMemory.loadAcquire(flag) == IDLE) {
                seenNs = System.nanoTime();
            } else if (watch.isAborted()
                    || trouble().isPresent()
                    || System.nanoTime() - seenNs > watch.timeout().toNanos()) {
                // First, so that the kernel after the exchange does not read what never came.
                watch.abort(trouble()
                        .orElseGet(() -> "NCCL waited " + Deadline.describe(watch.timeout()) + " for one of ranks "
                                + peers + "; it has died or did not make the same call"));
                release();
                return;
            }
            LockSupport.parkNanos(WATCH_PERIOD_NS);
        }
    }

    private Optional<String> trouble() {
        return peers.stream()
                .flatMap(peer -> watch.blame().troubleOf(peer).stream())
                .findFirst();
    }

    private void close() {
        try {
            backend.synchronize(); // the watchdog bounds this
        } finally {
            closed = true;
            release();
        }
    }

    // Aborting waits for no peer, but it does wait for every graph that holds the communicator to be destroyed.
    private void release() {
        synchronized (this) {
            if (released) {
                return;
            }
            released = true;
        }
        try {
            Nccl.within(
                    CLOSING_TIME,
                    backend,
                    "closing NCCL",
                    () -> check(nccl.ncclCommAbort(communicator), "ncclCommAbort"));
        } catch (ShuntException e) {
            System.getLogger("dev.shunt").log(Level.DEBUG, e.getMessage() + "; a graph may still hold it");
        }
    }

    /** A pointer that can be moved, so that an exchange allocates nothing. */
    private static final class Cursor extends Pointer {
        Pointer at(long value) {
            address = value;
            return this;
        }
    }

    private static final class StreamCursor extends CUstream_st {
        void moveTo(long handle) {
            address = handle;
        }
    }
}
