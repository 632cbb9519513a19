package dev.shunt.device.internal.cuda;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.System.Logger.Level;
import org.bytedeco.cuda.cudart.CUhostFn;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Pointer;

/** The driver calls that belong to no one device. */
public final class Driver {
    private static final int LEAST_VERSION = 13000;

    private Driver() {}

    public static void check(int status, String call) {
        if (status != cudart.CUDA_SUCCESS) {
            throw new ShuntException(call + " failed: " + describe(status));
        }
    }

    /** For releasing: nothing can be done about a failure, which means that the context is lost already. */
    public static void logFailure(int status, String call) {
        if (status != cudart.CUDA_SUCCESS) {
            System.getLogger("dev.shunt").log(Level.DEBUG, () -> call + " failed: " + describe(status));
        }
    }

    /** Initializes the driver and returns the number of GPUs. */
    static int start() {
        check(cudart.cuInit(0), "cuInit");
        int[] value = new int[1];
        check(cudart.cuDriverGetVersion(value), "cuDriverGetVersion");
        if (value[0] < LEAST_VERSION) {
            throw new ShuntException(
                    "the driver supports CUDA " + version() + ", but Shunt needs 13.0; install driver 580 or later");
        }
        check(cudart.cuDeviceGetCount(value), "cuDeviceGetCount");
        return value[0];
    }

    static String version() {
        int[] value = new int[1];
        check(cudart.cuDriverGetVersion(value), "cuDriverGetVersion");
        return value[0] / 1000 + "." + value[0] % 1000 / 10;
    }

    /** The default streams belong to the calling thread's current device, or to the first if it has none. */
    static int deviceOfStream(long handle) {
        int[] device = new int[1];
        int status = cudart.cuStreamGetDevice(new CUstream_st(NativeHeap.pointerTo(handle)), device);
        if (status != cudart.CUDA_ERROR_INVALID_CONTEXT) {
            check(status, "cuStreamGetDevice");
        }
        return device[0];
    }

    /** Calls a driver function that takes no arguments and that the presets leave out. */
    static void callByName(String function) {
        Pointer address = new Pointer();
        check(cudart.cuGetProcAddress(function, address, LEAST_VERSION, 0, new int[1]), "cuGetProcAddress");
        // JavaCPP calls a function pointer through a cell that holds its address. The spare argument is ignored.
        Allocation cell = NativeHeap.allocate(2 * Long.BYTES);
        HostMemory.putLong(cell.address(), address.address());
        new CUhostFn(NativeHeap.pointerTo(cell.address())).call(null);
        cell.release();
    }

    private static String describe(int status) {
        BytePointer name = new BytePointer((Pointer) null);
        BytePointer text = new BytePointer((Pointer) null);
        if (cudart.cuGetErrorName(status, name) != cudart.CUDA_SUCCESS
                || cudart.cuGetErrorString(status, text) != cudart.CUDA_SUCCESS) {
            return "CUDA error " + status;
        }
        return name.getString() + " (" + text.getString() + ")";
    }
}
