package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Capture;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.internal.Require;
import java.nio.ByteBuffer;
import java.util.concurrent.locks.LockSupport;
import org.bytedeco.cuda.cudart.CUevent_st;
import org.bytedeco.cuda.cudart.CUgraph_st;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.Pointer;
import org.jspecify.annotations.Nullable;

/** A {@code CUstream}, made here or borrowed. */
final class CudaStream implements BackendStream {
    private static final int BOUNCE_BYTES = 16 << 20;
    private static final long SPIN_NS = 2_000_000;
    private static final long LONGEST_SLEEP_NS = 100_000;

    // The default streams, as cuda.h numbers them. 0 is the first.
    private static final long LEGACY = 1;
    private static final long PER_THREAD = 2;

    private final CudaBackend device;
    private final CUstream_st raw;
    private final int[] captureStatus = new int[1];
    private final boolean owned;
    private @Nullable CUevent_st marker;
    private boolean open = true;

    private CudaStream(CudaBackend device, CUstream_st raw, boolean owned) {
        this.device = device;
        this.raw = raw;
        this.owned = owned;
    }

    static CudaStream create(CudaBackend device) {
        CUstream_st raw = new CUstream_st();
        try (ContextScope scope = device.bind()) {
            check(cudart.cuStreamCreate(raw, cudart.CU_STREAM_NON_BLOCKING), "cuStreamCreate");
        }
        return new CudaStream(device, raw, true);
    }

    static Stream borrow(CudaBackend device, long handle) {
        return new CudaStream(device, new CUstream_st(NativeHeap.pointerTo(handle)), false);
    }

    /** Whether a handle means a stream of whichever context is current. */
    static boolean isDefault(long handle) {
        return handle >= 0 && handle <= PER_THREAD;
    }

    /** Surrounds every use of {@link #raw}. */
    ContextScope bind() {
        if (!open) {
            throw new IllegalStateException("the stream is closed");
        }
        return device.bind();
    }

    CUstream_st raw() {
        return raw;
    }

    boolean isOpen() {
        return open;
    }

    @Override
    public Backend backend() {
        return device;
    }

    @Override
    public long handle() {
        return raw.address();
    }

    @Override
    public void synchronize() {
        // The driver's own wait cannot be interrupted.
        long startNs = System.nanoTime();
        while (isBusy()) {
            if (Thread.currentThread().isInterrupted()) {
                throw new ShuntException(
                        "synchronize was interrupted; the stream's work goes on, unless its communicator is aborted");
            }
            if (System.nanoTime() - startNs > SPIN_NS) {
                LockSupport.parkNanos(LONGEST_SLEEP_NS);
            } else {
                Thread.onSpinWait();
            }
        }
    }

    private boolean isBusy() {
        try (ContextScope scope = bind()) {
            int status = cudart.cuStreamQuery(raw);
            if (status != cudart.CUDA_ERROR_NOT_READY) {
                check(status, "cuStreamQuery");
            }
            return status == cudart.CUDA_ERROR_NOT_READY;
        }
    }

    @Override
    public void drain() {
        try (ContextScope scope = bind()) {
            check(cudart.cuStreamSynchronize(raw), "cuStreamSynchronize");
        }
    }

    @Override
    public void waitFor(Stream other) {
        Require.nonNull(other, "other");
        if (!(other instanceof CudaStream cuda)) {
            throw new IllegalArgumentException(
                    "a CUDA stream cannot wait for a host stream, whose work is done anyway");
        }
        CUevent_st event = cuda.mark();
        try (ContextScope scope = bind()) {
            check(cudart.cuStreamWaitEvent(raw, event, 0), "cuStreamWaitEvent");
        }
    }

    private CUevent_st mark() {
        try (ContextScope scope = bind()) {
            if (marker == null) {
                CUevent_st event = new CUevent_st();
                check(cudart.cuEventCreate(event, cudart.CU_EVENT_DISABLE_TIMING), "cuEventCreate");
                marker = event;
            }
            check(cudart.cuEventRecord(marker, raw), "cuEventRecord");
            return marker;
        }
    }

    @Override
    public Graph capture(Runnable work) {
        Require.nonNull(work, "work");
        if (handle() == 0 || handle() == LEGACY) {
            throw new IllegalStateException("CUDA's default stream cannot be captured; use Device.newStream");
        }
        try (ContextScope scope = bind()) {
            return device.captures().during(() -> captureInContext(work));
        }
    }

    private Graph captureInContext(Runnable work) {
        // Thread-local, so that other ranks of this process may go on allocating.
        check(cudart.cuStreamBeginCapture(raw, cudart.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "cuStreamBeginCapture");
        CUgraph_st graph = new CUgraph_st();
        try {
            int status;
            Capture calls;
            try {
                calls = Capture.of(work);
            } finally {
                status = cudart.cuStreamEndCapture(raw, graph);
            }
            check(status, "cuStreamEndCapture");
            return new CudaGraph(device, graph, raw, calls);
        } finally {
            if (!graph.isNull()) {
                Driver.logFailure(cudart.cuGraphDestroy(graph), "cuGraphDestroy");
            }
        }
    }

    @Override
    public long captureId() {
        try (ContextScope scope = bind()) {
            check(cudart.cuStreamIsCapturing(raw, captureStatus), "cuStreamIsCapturing");
            if (captureStatus[0] == cudart.CU_STREAM_CAPTURE_STATUS_NONE) {
                return NO_CAPTURE;
            }
            long[] id = new long[1];
            check(
                    Driver.call("cuStreamGetCaptureInfo", handle(), captureStatus, id, 0L, 0L, 0L),
                    "cuStreamGetCaptureInfo");
            return id[0];
        }
    }

    @Override
    public void copy(long from, long to, long bytes) {
        try (ContextScope scope = bind()) {
            check(cudart.cuMemcpyAsync(to, from, bytes, raw), "cuMemcpyAsync");
        }
    }

    @Override
    public void fill(long address, long bytes, byte value) {
        try (ContextScope scope = bind()) {
            check(cudart.cuMemsetD8Async(address, value, bytes, raw), "cuMemsetD8Async");
        }
    }

    @Override
    public void upload(ByteBuffer source, long address) {
        bounce(source, (host, part, offset) -> {
            HostMemory.write(host.address(), part);
            check(cudart.cuMemcpyHtoDAsync(address + offset, host, part.remaining(), raw), "cuMemcpyHtoDAsync");
            drain();
        });
    }

    @Override
    public void download(long address, ByteBuffer target) {
        bounce(target, (host, part, offset) -> {
            check(cudart.cuMemcpyDtoHAsync(host, address + offset, part.remaining(), raw), "cuMemcpyDtoHAsync");
            drain();
            HostMemory.read(host.address(), part);
        });
    }

    private interface PartCopy {
        void copy(Pointer host, ByteBuffer part, long offset);
    }

    private void bounce(ByteBuffer buffer, PartCopy copy) {
        // A pageable copy that waited for this stream inside the driver could hold up the ranks it is waiting for.
        synchronize();
        Allocation host = NativeHeap.allocate(Math.min(buffer.remaining(), BOUNCE_BYTES));
        try (ContextScope scope = bind()) {
            for (long offset = 0; offset < buffer.remaining(); offset += BOUNCE_BYTES) {
                int bytes = (int) Math.min(buffer.remaining() - offset, BOUNCE_BYTES);
                ByteBuffer part = buffer.slice(buffer.position() + (int) offset, bytes);
                copy.copy(NativeHeap.pointerTo(host.address()), part, offset);
            }
        } finally {
            host.release();
        }
    }

    @Override
    public void close() {
        if (!open) {
            return;
        }
        open = false;
        if (marker != null) {
            Driver.logFailure(cudart.cuEventDestroy(marker), "cuEventDestroy");
        }
        if (owned) {
            Driver.logFailure(cudart.cuStreamDestroy(raw), "cuStreamDestroy");
        }
    }
}
