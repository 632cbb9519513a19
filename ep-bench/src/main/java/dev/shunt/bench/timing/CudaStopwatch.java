package dev.shunt.bench.timing;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.cuda.Driver;
import dev.shunt.device.internal.host.NativeHeap;
import org.bytedeco.cuda.cudart.CUevent_st;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;

/** A pair of CUDA events. */
final class CudaStopwatch implements Stopwatch {
    private final CUevent_st started = new CUevent_st();
    private final CUevent_st stopped = new CUevent_st();
    private final CUstream_st stream;

    CudaStopwatch(Backend device, Stream timed) {

        stream = new CUstream_st(NativeHeap.pointerTo(timed.handle()));
        try (ContextScope scope = device.bind()) {
            check(cudart.cuEventCreate(started, 0), "cuEventCreate");
            check(cudart.cuEventCreate(stopped, 0), "cuEventCreate");
        }
    }

    @Override
    public long nanosOf(Runnable enqueue) {
        check(cudart.cuEventRecord(started, stream), "cuEventRecord");
        enqueue.run();
        check(cudart.cuEventRecord(stopped, stream), "cuEventRecord");
        check(cudart.cuEventSynchronize(stopped), "cuEventSynchronize");
        float[] millis = new float[1];
        check(cudart.cuEventElapsedTime(millis, started, stopped), "cuEventElapsedTime");
        return Math.round(millis[0] * 1e6);
    }

    @Override
    public void close() {
        Driver.logFailure(cudart.cuEventDestroy(started), "cuEventDestroy");
        Driver.logFailure(cudart.cuEventDestroy(stopped), "cuEventDestroy");
    }
}
