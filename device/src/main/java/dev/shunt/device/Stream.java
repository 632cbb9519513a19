package dev.shunt.device;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.cuda.CudaDevices;
import dev.shunt.internal.Require;

/** A queue of work that runs in order. One thread at a time may use it. */
public sealed interface Stream extends AutoCloseable permits BackendStream {
    /**
     * Borrows a {@code CUstream} or {@code cudaStream_t} of a primary context. 0 is the default stream of the calling
     * thread's current GPU, or of the first if it has none.
     */
    static Stream wrap(long handle) {
        return CudaDevices.wrapStream(handle);
    }

    /** The same for a stream of this GPU, so that 0 means its default stream on any thread. */
    static Stream wrap(Device device, long handle) {
        return CudaDevices.wrapStream(Backend.of(Require.nonNull(device, "device")), handle);
    }

    /** The {@code CUstream}, for launching your own kernels; 0 on the host. */
    long handle();

    /**
     * Blocks until all the work enqueued so far is done. Throws if the thread is interrupted before then.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    void synchronize();

    /**
     * Makes later work on this stream wait for all that is now on {@code other}, without blocking the caller. During
     * a capture, this is how a second stream joins the graph and rejoins the first.
     *
     * @apiNote Not collective. It only enqueues, allocating nothing, and may be captured.
     */
    void waitFor(Stream other);

    /**
     * Records what {@code work} enqueues on this stream, and runs none of it. CUDA's default stream cannot be captured.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    Graph capture(Runnable work);

    /**
     * Destroys the stream once its work is done. A wrapped stream is left to its owner.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    void close();
}
