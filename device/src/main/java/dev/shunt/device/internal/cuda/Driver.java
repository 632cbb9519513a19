package dev.shunt.device.internal.cuda;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.stream.IntStream;
import org.bytedeco.cuda.cudart.CUctx_st;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Pointer;

/** The driver calls that belong to no one device. */
public final class Driver {
    private static final int LEAST_VERSION = 12000;

    private static final ThreadLocal<CUctx_st> CURRENT = ThreadLocal.withInitial(CUctx_st::new);
    private static final ContextScope POP = () -> logFailure(cudart.cuCtxPopCurrent(CURRENT.get()), "cuCtxPopCurrent");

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
        int bound = CudaLibraries.majorVersion();
        if (value[0] < bound * 1000) {
            throw new ShuntException("the driver supports CUDA " + version()
                    + ", but Shunt is running with the bindings for CUDA " + bound
                    + (value[0] < LEAST_VERSION
                            ? "; install driver 525 or later"
                            : "; install driver 580 or later, or " + CudaLibraries.TO_USE_CUDA_12));
        }
        check(cudart.cuDeviceGetCount(value), "cuDeviceGetCount");
        return value[0];
    }

    /** Whether the driver supports this version of CUDA, as {@code cuda.h} numbers them. */
    static boolean isAtLeast(int version) {
        int[] value = new int[1];
        check(cudart.cuDriverGetVersion(value), "cuDriverGetVersion");
        return value[0] >= version;
    }

    static String version() {
        int[] value = new int[1];
        check(cudart.cuDriverGetVersion(value), "cuDriverGetVersion");
        return value[0] / 1000 + "." + value[0] % 1000 / 10;
    }

    /** See {@link Backend#identity}. MIG slices have UUIDs of their own. */
    static String identityOf(int ordinal) {
        byte[] address = new byte[32];
        byte[] uuid = new byte[16];
        check(cudart.cuDeviceGetPCIBusId(address, address.length, ordinal), "cuDeviceGetPCIBusId");
        check(call("cuDeviceGetUuid", uuid, ordinal), "cuDeviceGetUuid");
        return new String(address, StandardCharsets.UTF_8).trim() + " "
                + HexFormat.of().formatHex(uuid);
    }

    /** The reverse; -1 for a GPU that this process cannot see. */
    static int ordinalOf(String identity) {
        return IntStream.range(0, start())
                .filter(ordinal -> identityOf(ordinal).equals(identity))
                .findFirst()
                .orElse(-1);
    }

    /** The default streams belong to the calling thread's current device, or to the first if it has none. */
    static int deviceOfStream(long handle) {
        CUctx_st context = new CUctx_st();
        int status = cudart.cuStreamGetCtx(new CUstream_st(NativeHeap.pointerTo(handle)), context);
        if (status == cudart.CUDA_ERROR_INVALID_CONTEXT) {
            return 0;
        }
        check(status, "cuStreamGetCtx");
        try (ContextScope scope = push(context)) {
            int[] device = new int[1];
            check(cudart.cuCtxGetDevice(device), "cuCtxGetDevice");
            return device[0];
        }
    }

    /** See {@link Backend#bind}. */
    static ContextScope bind(CUctx_st context) {
        CUctx_st current = CURRENT.get();
        check(cudart.cuCtxGetCurrent(current), "cuCtxGetCurrent");
        if (current.isNull()) {
            check(cudart.cuCtxSetCurrent(context), "cuCtxSetCurrent");
        }
        return current.isNull() || current.address() == context.address()
                ? ContextScope.NOTHING_TO_RESTORE
                : push(context);
    }

    private static ContextScope push(CUctx_st context) {
        check(cudart.cuCtxPushCurrent(context), "cuCtxPushCurrent");
        return POP;
    }

    /**
     * Calls a function that the presets leave out, or that differs between theirs for CUDA 12 and 13, with the
     * signature that it had in 12.0. An array stands for a pointer.
     */
    static int call(String function, Object... arguments) {
        Pointer address = new Pointer();
        check(cudart.cuGetProcAddress(function, address, LEAST_VERSION, 0, new int[1]), "cuGetProcAddress");
        if (address.isNull()) {
            return cudart.CUDA_ERROR_NOT_FOUND;
        }
        return com.sun.jna.Function.getFunction(new com.sun.jna.Pointer(address.address()))
                .invokeInt(arguments);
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
