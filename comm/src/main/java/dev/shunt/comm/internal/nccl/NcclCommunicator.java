package dev.shunt.comm.internal.nccl;

import static dev.shunt.comm.internal.nccl.Nccl.check;

import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.ReentrantLock;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.nccl;
import org.bytedeco.cuda.nccl.ncclComm;
import org.bytedeco.cuda.nccl.ncclUniqueId;
import org.bytedeco.javacpp.Pointer;

/**
 * One {@code ncclComm_t}, connected to every internode peer. A send's kernel ends once NCCL has buffered the bytes, and
 * a thread of NCCL's passes them on later: {@link #abort} loses those, and {@link #destroy} does not.
 */
final class NcclCommunicator {
    private static final int ID_BYTES = 128;
    private static final long LONGEST_CALL_NS = 1_000_000_000;
    private static final Duration ABORTING_TIME = Duration.ofSeconds(5);

    private final Backend backend;
    private final ncclComm handle = new ncclComm();
    private final Cursor cursor = new Cursor();
    private final StreamCursor stream = new StreamCursor();
    private final ReentrantLock calling = new ReentrantLock();
    private final ReentrantLock polling = new ReentrantLock();
    private final AtomicBoolean released = new AtomicBoolean();

    /** Every rank must make one with the same id. */
    NcclCommunicator(TransportContext context, byte[] id, Cleanup owner) {
        backend = context.backend();
        long scratch = owner.add(backend.allocateMapped(ID_BYTES + 2L * context.size()), Allocation::release)
                .address();
        HostMemory.write(scratch, ByteBuffer.wrap(id));
        Nccl.within(context.timeout(), backend, "starting NCCL", () -> {
            ncclUniqueId unique = new ncclUniqueId(NativeHeap.pointerTo(scratch));
            check(nccl.ncclCommInitRank(handle, context.size(), unique, context.rank()), "ncclCommInitRank");
            // NCCL connects to a peer at the first exchange, which must not be in a step.
            try (Stream warmUp = backend.newStream()) {
                long bytes = scratch + ID_BYTES;
                enqueue(
                        ExchangeBuffers.among(context.internodePeers(), bytes, bytes + context.size(), 1),
                        0,
                        1,
                        0,
                        warmUp);
                warmUp.synchronize();
            }
        });
        owner.add(this::abort);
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

    /** See {@link Exchange}. Does nothing once this is released. */
    void enqueue(ExchangeBuffers buffers, long offset, long bytes, long exchangeTags, Stream on) {
        calling.lock();
        try (ContextScope scope = backend.bind()) {
            if (released.get()) {
                return;
            }
            stream.moveTo(on.handle());
            check(nccl.ncclGroupStart(), "ncclGroupStart");
            try {
                addToGroup(true, buffers.sends(), offset, bytes, exchangeTags);
                addToGroup(false, buffers.receives(), offset, bytes, exchangeTags);
            } finally {
                check(nccl.ncclGroupEnd(), "ncclGroupEnd");
            }
        } finally {
            calling.unlock();
        }
    }

    private void addToGroup(
            boolean sending, List<ExchangeBuffers.End> ends, long offset, long bytes, long exchangeTags) {
        for (int i = 0; i < ends.size(); i++) {
            ExchangeBuffers.End end = ends.get(i);
            if (exchangeTags != 0) {
                addToGroup(
                        sending,
                        end.peer(),
                        sending ? exchangeTags : exchangeTags + (1L + end.peer()) * Long.BYTES,
                        Long.BYTES);
            }
            addToGroup(sending, end.peer(), end.address() + offset, Math.min(bytes, end.mostBytes()));
        }
    }

    private void addToGroup(boolean sending, int peer, long address, long bytes) {
        if (sending) {
            check(nccl.ncclSend(cursor.at(address), bytes, nccl.ncclUint8, peer, handle, stream), "ncclSend");
        } else {
            check(nccl.ncclRecv(cursor.at(address), bytes, nccl.ncclUint8, peer, handle, stream), "ncclRecv");
        }
    }

    /** A fault that NCCL's own threads have met, such as the network's. Its kernels then wait for ever. */
    Optional<String> asyncError() {
        int[] status = {nccl.ncclSuccess};
        polling.lock();
        try {
            if (!released.get()) {
                int asked = nccl.ncclCommGetAsyncError(handle, status);
                status[0] = asked == nccl.ncclSuccess ? status[0] : asked;
            }
        } finally {
            polling.unlock();
        }
        return status[0] == nccl.ncclSuccess || status[0] == nccl.ncclInProgress
                ? Optional.empty()
                : Optional.of(Nccl.describeFailure("an exchange over NCCL", status[0]));
    }

    /** Ends its kernels. NCCL waits for no peer in this, but does for every graph that holds the communicator. */
    void abort() {
        if (released.getAndSet(true)) {
            return;
        }
        // NCCL wants no call in progress. But one that lasts is launching into a full queue, which only this can drain.
        long startNs = System.nanoTime();
        while ((calling.isLocked() || polling.isLocked()) && Deadline.pause(startNs, LONGEST_CALL_NS)) {
            Thread.onSpinWait();
        }
        try {
            Nccl.within(
                    ABORTING_TIME, backend, "closing NCCL", () -> check(nccl.ncclCommAbort(handle), "ncclCommAbort"));
        } catch (ShuntException e) {
            System.getLogger("dev.shunt").log(Level.DEBUG, e.getMessage() + "; a graph may still hold it");
        }
    }

    /** Starts to send what is buffered, and then to release the rest. No kernel of its may be running. */
    Future<?> destroy() {
        return released.getAndSet(true)
                ? CompletableFuture.completedFuture(true)
                : Nccl.start(backend, () -> check(nccl.ncclCommDestroy(handle), "ncclCommDestroy"));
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
