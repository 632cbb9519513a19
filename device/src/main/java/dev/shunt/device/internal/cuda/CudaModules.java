package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;
import static java.util.Objects.requireNonNull;

import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.device.internal.jit.Binary;
import dev.shunt.device.internal.jit.Jit;
import dev.shunt.device.internal.jit.KernelCache;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.bytedeco.cuda.cudart.CUfunc_st;
import org.bytedeco.cuda.cudart.CUmod_st;
import org.bytedeco.cuda.global.cudart;

/** The kernels that one GPU has loaded. They stay for the life of the process, since any graph may name them. */
final class CudaModules {
    // Three of our largest blocks: a block needs one stretch, and the one beside it may sit in the middle.
    private static final int SHARED_BYTES_PER_SM = 130 * 1024;

    // Older drivers have no such call, and load a function when they are asked for it.
    private static final int FUNC_LOAD_VERSION = 12040;

    private final CudaBackend device;
    private final int architecture;
    private final Map<KernelSource, CUfunc_st> loaded = new HashMap<>();

    CudaModules(CudaBackend device, int architecture) {
        this.device = device;
        this.architecture = architecture;
    }

    synchronized List<Kernel> load(List<KernelSpec> specs) {
        List<KernelSource> missing = specs.stream()
                .map(KernelSpec::source)
                .filter(source -> !loaded.containsKey(source))
                .distinct()
                .toList();
        if (!missing.isEmpty()) {
            List<Binary> binaries = build(missing);
            for (int i = 0; i < missing.size(); i++) {
                loaded.put(missing.get(i), load(binaries.get(i)));
            }
        }
        return specs.stream()
                .<Kernel>map(spec -> new CudaKernel(requireNonNull(loaded.get(spec.source())), spec, architecture))
                .toList();
    }

    List<Binary> build(List<KernelSource> sources) {
        KernelCache cache = new KernelCache(Settings.ofEnvironment().cacheDirectory());
        return new Jit(new Nvrtc(), cache).buildAll(sources, architecture);
    }

    private CUfunc_st load(Binary binary) {
        CUmod_st module = new CUmod_st();
        Allocation image = NativeHeap.allocate(binary.cubin().remaining());
        try (ContextScope scope = device.bind()) {
            HostMemory.write(image.address(), binary.cubin());
            check(cudart.cuModuleLoadData(module, NativeHeap.pointerTo(image.address())), "cuModuleLoadData");
            CUfunc_st function = new CUfunc_st();
            check(cudart.cuModuleGetFunction(function, module, binary.symbol()), "cuModuleGetFunction");
            // Lazy loading would leave this to the first launch, when a peer may already be spinning.
            if (Driver.isAtLeast(FUNC_LOAD_VERSION)) {
                check(cudart.cuFuncLoad(function), "cuFuncLoad");
            }
            fixSharedMemorySplit(function);
            return function;
        } finally {
            image.release();
        }
    }

    /** Kernels that want different splits between L1 and shared memory cannot share an SM, and two lanes must. */
    private void fixSharedMemorySplit(CUfunc_st function) {
        int[] used = new int[1];
        int usage = cudart.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        check(cudart.cuFuncGetAttribute(used, usage, function), "cuFuncGetAttribute");
        if (used[0] > 0) {
            int most = device.attribute(cudart.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
            int percent = (int) Math.min(100, Sizes.ceilDiv(100L * SHARED_BYTES_PER_SM, most));
            int carveout = cudart.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
            check(cudart.cuFuncSetAttribute(function, carveout, percent), "cuFuncSetAttribute");
        }
    }
}
