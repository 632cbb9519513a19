package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.DeferredFrees;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.device.internal.host.Descriptors;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.IntSupplier;
import org.bytedeco.cuda.cudart.CUctx_st;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.javacpp.SizeTPointer;
import org.jspecify.annotations.Nullable;

/** One GPU, through the driver API and in its primary context. */
final class CudaBackend implements Backend {
    private static final int LEAST_ARCHITECTURE = 80;
    private static final int DEFAULT_CONNECTIONS = 8;
    private static final int MAX_CONNECTIONS = 32;

    private final int ordinal;
    private final String name;
    private final int processors;
    private final String identity;
    private final CUctx_st context = new CUctx_st();
    private final CudaModules modules;
    private final CudaStream setUp;
    private final Set<CudaBackend> accessors = ConcurrentHashMap.newKeySet();
    private final OpenCaptures captures = new OpenCaptures();
    private @Nullable CudaWindows windows;

    CudaBackend(int ordinal) {
        this.ordinal = ordinal;
        byte[] text = new byte[256];
        check(cudart.cuDeviceGetName(text, text.length, ordinal), "cuDeviceGetName");
        name = new String(text, StandardCharsets.UTF_8).trim();
        identity = Driver.identityOf(ordinal);
        processors = attribute(cudart.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        int architecture = 10 * attribute(cudart.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
                + attribute(cudart.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        if (architecture < LEAST_ARCHITECTURE) {
            throw new ShuntException(
                    "no usable GPU: " + name + " is sm_" + architecture + ", and Shunt needs sm_80 (A100) or later");
        }
        check(cudart.cuDevicePrimaryCtxRetain(context, ordinal), "cuDevicePrimaryCtxRetain");
        modules = new CudaModules(this, architecture);
        setUp = CudaStream.create(this);
    }

    @Override
    public ContextScope bind() {
        return Driver.bind(context);
    }

    @Override
    public String name() {
        return name;
    }

    @Override
    public boolean isCuda() {
        return true;
    }

    @Override
    public Stream newStream() {
        return CudaStream.create(this);
    }

    @Override
    public Allocation allocateBytes(long bytes) {
        long[] address = new long[1];
        try (ContextScope scope = bind()) {
            checkAllocated(cudart.cuMemAlloc(address, Math.max(bytes, 1)), bytes, "cuMemAlloc");
        }
        return new Allocation(address[0], bytes, () -> reclaim(() -> cudart.cuMemFree(address[0]), "cuMemFree"));
    }

    OpenCaptures captures() {
        return captures;
    }

    void checkAllocated(int status, long bytes, String call) {
        if (status == cudart.CUDA_ERROR_OUT_OF_MEMORY) {
            throw new ShuntException("out of memory on " + this + ": cannot allocate " + Sizes.describe(bytes)
                    + ", with " + Sizes.describe(freeBytes()) + " free");
        }
        check(status, call);
    }

    @Override
    public Allocation allocateMapped(long bytes) {
        Pointer memory = new Pointer();
        int flags = cudart.CU_MEMHOSTALLOC_PORTABLE | cudart.CU_MEMHOSTALLOC_DEVICEMAP;
        try (ContextScope scope = bind()) {
            check(cudart.cuMemHostAlloc(memory, bytes, flags), "cuMemHostAlloc");
        }
        HostMemory.prepare(memory.address(), bytes);
        HostMemory.fill(memory.address(), bytes, (byte) 0);
        return new Allocation(
                memory.address(), bytes, () -> reclaim(() -> cudart.cuMemFreeHost(memory), "cuMemFreeHost"));
    }

    /** Makes a call that blocks while kernels run, at a time when it may. */
    void reclaim(IntSupplier release, String call) {
        DeferredFrees.submit(() -> {
            // A free waits for this GPU's kernels, but other GPUs may be touching the memory too.
            for (CudaBackend accessor : accessors) {
                try (ContextScope scope = accessor.bind()) {
                    Driver.logFailure(accessor.captures.synchronizeContext(), "cuCtxSynchronize");
                }
            }
            try (ContextScope scope = bind()) {
                Driver.logFailure(release.getAsInt(), call);
            }
        });
    }

    @Override
    public void fill(long address, long bytes, byte value) {
        setUp.fill(address, bytes, value);
        setUp.drain();
    }

    @Override
    public void write(long address, ByteBuffer source) {
        setUp.upload(source, address);
    }

    @Override
    public List<Kernel> load(List<KernelSpec> kernels) {
        return modules.load(kernels);
    }

    @Override
    public void compile(List<KernelSource> sources) {
        modules.build(sources);
    }

    @Override
    public void synchronize() {
        try (ContextScope scope = bind()) {
            check(captures.synchronizeContext(), "cuCtxSynchronize");
        }
    }

    @Override
    public boolean reaches(DenseTensor tensor) {
        if (tensor.home() != null) {
            return tensor.home() == this;
        }
        try (ContextScope scope = bind()) {
            return PointerQuery.isMapped(tensor.address())
                    && PointerQuery.isMapped(tensor.address() + tensor.bytes() - 1);
        }
    }

    @Override
    public boolean drives(Stream stream) {
        return stream instanceof CudaStream cuda && cuda.backend() == this && cuda.isOpen();
    }

    @Override
    public boolean enableAccessTo(Backend peer) {
        if (peer == this) {
            return true;
        }
        if (!(peer instanceof CudaBackend other)) {
            return false;
        }
        try (ContextScope scope = bind()) {
            int status = cudart.cuCtxEnablePeerAccess(other.context, 0);
            boolean enabled = status == cudart.CUDA_SUCCESS || status == cudart.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
            if (enabled) {
                other.accessors.add(this);
            }
            return enabled;
        }
    }

    /** This GPU, and the others of this process that may touch its memory. */
    List<CudaBackend> withAccessors() {
        List<CudaBackend> all = new ArrayList<>(List.of(this));
        all.addAll(accessors);
        return all;
    }

    @Override
    public boolean mayAccess(String peer) {
        int other = Driver.ordinalOf(peer);
        if (other < 0 || other == ordinal) {
            return true; // of a GPU that is hidden from this process, only mapping its memory can tell
        }
        int[] able = new int[1];
        check(cudart.cuDeviceCanAccessPeer(able, ordinal, other), "cuDeviceCanAccessPeer");
        return able[0] != 0;
    }

    @Override
    public int ordinal() {
        return ordinal;
    }

    @Override
    public String identity() {
        return identity;
    }

    @Override
    public String nvlinkDomain() {
        return windowMemory().nvlinkDomain();
    }

    @Override
    public boolean isCoherentWithHost() {
        return supports(cudart.CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED);
    }

    @Override
    public synchronized CudaWindows windowMemory() {
        if (windows == null) {
            windows = new CudaWindows(this, Settings.ofEnvironment());
        }
        return windows;
    }

    @Override
    public boolean readsWellFrom(String peer) {
        int other = Driver.ordinalOf(peer);
        if (other < 0 || other == ordinal) {
            return other == ordinal; // the link to a GPU that is hidden from this process is unknown
        }
        // NVLink has native atomics and PCIe has not, which is the only sign of the link that the driver gives.
        int[] supported = new int[1];
        int attribute = cudart.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        int status = Driver.call("cuDeviceGetP2PAttribute", supported, attribute, ordinal, other);
        return status == cudart.CUDA_SUCCESS && supported[0] != 0;
    }

    @Override
    public Optional<String> gpuDirectObstacle() {
        if (attribute(cudart.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) == 0) {
            return Optional.of(name + " does not support it here");
        }
        if (attribute(cudart.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
                < cudart.CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER) {
            return Optional.of(name + " may show a card's writes to a running kernel out of order");
        }
        return Optional.empty();
    }

    @Override
    public int dmaBuffer(long address, long bytes, Cleanup owner) {
        long cell = owner.add(NativeHeap.allocate(Integer.BYTES), Allocation::release)
                .address();
        int type = cudart.CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        try (ContextScope scope = bind()) {
            if (cudart.cuMemGetHandleForAddressRange(NativeHeap.pointerTo(cell), address, bytes, type, 0)
                    != cudart.CUDA_SUCCESS) {
                return -1;
            }
        }
        return owner.add(HostMemory.getInt(cell), Descriptors::close);
    }

    @Override
    public int processors() {
        return processors;
    }

    @Override
    public int concurrentStreams() {
        long asked = Settings.ofEnvironment()
                .number("CUDA_DEVICE_MAX_CONNECTIONS", 1, Integer.MAX_VALUE)
                .orElse((long) DEFAULT_CONNECTIONS);
        return (int) Math.min(asked, MAX_CONNECTIONS);
    }

    @Override
    public long freeBytes() {
        Allocation cells = NativeHeap.allocate(2 * Long.BYTES);
        try (ContextScope scope = bind()) {
            SizeTPointer free = new SizeTPointer(NativeHeap.pointerTo(cells.address()));
            SizeTPointer total = new SizeTPointer(NativeHeap.pointerTo(cells.address() + Long.BYTES));
            check(cudart.cuMemGetInfo(free, total), "cuMemGetInfo");
            return free.get();
        } finally {
            cells.release();
        }
    }

    @Override
    public void setProfiling(boolean on) {
        try (ContextScope scope = bind()) {
            String function = on ? "cuProfilerStart" : "cuProfilerStop";
            Driver.logFailure(Driver.call(function), function);
        }
    }

    @Override
    public String toString() {
        return "cuda:" + ordinal + " (" + name + ")";
    }

    int attribute(int which) {
        int[] value = new int[1];
        check(cudart.cuDeviceGetAttribute(value, which, ordinal), "cuDeviceGetAttribute");
        return value[0];
    }

    /** False also if the driver is too old to know the attribute. */
    boolean supports(int which) {
        int[] value = new int[1];
        return cudart.cuDeviceGetAttribute(value, which, ordinal) == cudart.CUDA_SUCCESS && value[0] != 0;
    }

    /** Asks whether the current context can touch an address, allocating nothing. */
    private static final class PointerQuery {
        private static final Pointer ANSWER =
                NativeHeap.pointerTo(NativeHeap.allocate(Long.BYTES).address());

        static synchronized boolean isMapped(long address) {
            int status = cudart.cuPointerGetAttribute(ANSWER, cudart.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
            return status == cudart.CUDA_SUCCESS && HostMemory.getLong(ANSWER.address()) == address;
        }
    }
}
