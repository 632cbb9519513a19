package dev.shunt.device;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.cuda.CudaDevices;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.device.internal.host.HostBackend;
import dev.shunt.internal.Require;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;

/** The host, or one GPU. Devices last as long as the process and may be used from any thread. */
public sealed interface Device permits Backend {
    /**
     * The first GPU if there is a usable one; else the host, with the reason logged.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    static Device auto() {
        return CudaDevices.orHost(0);
    }

    /** The host. Its streams run each call before returning from it. */
    static Device cpu() {
        return HostBackend.INSTANCE;
    }

    /**
     * A GPU, numbered as CUDA does. Shunt works in its primary context. After each call a thread's current context is
     * as it was, or this one if it had none.
     *
     * @throws ShuntException if it cannot be used, with the reason and the remedy
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    static Device cuda(int ordinal) {
        return CudaDevices.get(ordinal);
    }

    /**
     * Every visible GPU.
     *
     * @throws ShuntException if there is no usable one, with the reason and the remedy
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    static List<Device> allCuda() {
        return IntStream.range(0, CudaDevices.count()).mapToObj(Device::cuda).toList();
    }

    /** Keeps this process's compiled kernels in {@code directory}, whatever {@code SHUNT_CACHE_DIR} says. */
    static void useCacheDirectory(Path directory) {
        Require.nonNull(directory, "directory");
        Settings.overrideCacheDirectory(directory);
    }

    /** {@code cpu}, or the GPU's product name. */
    String name();

    /** False for the host. */
    boolean isCuda();

    /**
     * A new tensor with undefined contents, which {@link Tensor#close()} frees.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    Tensor allocate(DType dtype, long... shape);

    /**
     * A new stream that does not synchronize with CUDA's default stream.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    Stream newStream();
}
