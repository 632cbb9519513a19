package dev.shunt.device.internal.cuda;

import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.host.HostBackend;
import java.lang.System.Logger.Level;
import java.util.HashMap;
import java.util.Map;

/** Starts the driver and keeps the one backend of each GPU. */
public final class CudaDevices {
    private static final Map<Integer, Backend> OPEN = new HashMap<>();

    private CudaDevices() {}

    /** Loads CUDA, or throws saying why it cannot be. */
    public static synchronized int count() {
        if (!CudaLibraries.hasDriver()) {
            throw new ShuntException("no usable GPU: this machine has no NVIDIA driver (/dev/nvidiactl is missing)");
        }
        try {
            CudaLibraries.load();
            return Driver.start();
        } catch (ShuntException e) {
            throw new ShuntException("no usable GPU: " + e.getMessage(), e);
        }
    }

    public static synchronized Backend get(int ordinal) {
        Backend backend = OPEN.get(ordinal);
        if (backend == null) {
            int count = count();
            if (ordinal < 0 || ordinal >= count) {
                throw new ShuntException(
                        "there is no GPU " + ordinal + ": " + count + " are visible; check CUDA_VISIBLE_DEVICES");
            }
            backend = new CudaBackend(ordinal);
            OPEN.put(ordinal, backend);
        }
        return backend;
    }

    public static String versions() {
        count();
        return "driver for CUDA " + Driver.version() + ", " + new Nvrtc().version();
    }

    /** The GPU of one of a machine's processes, which take them in turn. It starts no context on the others. */
    public static Backend forLocalRank(int localRank) {
        return get(localRank % Math.max(1, count()));
    }

    /** That GPU if there is one; else the host, with the reason logged. */
    public static Backend orHost(int localRank) {
        try {
            return forLocalRank(localRank);
        } catch (ShuntException e) {
            System.getLogger("dev.shunt").log(Level.INFO, "using the host: " + e.getMessage());
            return HostBackend.INSTANCE;
        }
    }

    public static Stream wrapStream(long handle) {
        return wrapStream(count() == 1 ? 0 : Driver.deviceOfStream(handle), handle);
    }

    public static Stream wrapStream(int ordinal, long handle) {
        return CudaStream.borrow((CudaBackend) get(ordinal), handle);
    }

    /** Refuses a stream of another GPU. */
    public static Stream wrapStream(Backend device, long handle) {
        if (!device.isCuda()) {
            throw new IllegalArgumentException(
                    "only a GPU has streams to wrap, but the device is the host; use newStream");
        }
        int owner = CudaStream.isDefault(handle) ? device.ordinal() : Driver.deviceOfStream(handle);
        if (owner != device.ordinal()) {
            throw new IllegalArgumentException(
                    "stream 0x" + Long.toHexString(handle) + " belongs to cuda:" + owner + ", and not to " + device);
        }
        return wrapStream(owner, handle);
    }
}
