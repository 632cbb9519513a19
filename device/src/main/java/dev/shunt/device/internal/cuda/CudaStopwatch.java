package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Stopwatch;
import org.bytedeco.cuda.cudart.CUevent_st;
import org.bytedeco.cuda.global.cudart;

/** A pair of CUDA events. */
final class CudaStopwatch implements Stopwatch {
    private final CUevent_st started = new CUevent_st();
    private final CUevent_st stopped = new CUevent_st();

    CudaStopwatch(CudaBackend device) {
        device.bind();
        check(cudart.cuEventCreate(started, 0), "cuEventCreate");
        check(cudart.cuEventCreate(stopped, 0), "cuEventCreate");
    }

    @Override
    public void start(Stream stream) {
        check(cudart.cuEventRecord(started, ((CudaStream) stream).raw()), "cuEventRecord");
    }

    @Override
    public void stop(Stream stream) {
        check(cudart.cuEventRecord(stopped, ((CudaStream) stream).raw()), "cuEventRecord");
    }

    @Override
    public double elapsedMicros() {
        check(cudart.cuEventSynchronize(stopped), "cuEventSynchronize");
        float[] millis = new float[1];
        check(cudart.cuEventElapsedTime(millis, started, stopped), "cuEventElapsedTime");
        return millis[0] * 1e3;
    }

    @Override
    public void close() {
        Driver.logFailure(cudart.cuEventDestroy(started), "cuEventDestroy");
        Driver.logFailure(cudart.cuEventDestroy(stopped), "cuEventDestroy");
    }
}
