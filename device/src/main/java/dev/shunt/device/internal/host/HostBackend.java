package dev.shunt.device.internal.host;

import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.WindowMemory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;

/** The host as a device: kernels are Java, and run on the thread that launches them. */
public final class HostBackend implements Backend {
    public static final HostBackend INSTANCE = new HostBackend();

    private static final long UNCHECKED_BYTES = 64 << 20;

    private final Set<KernelSource> loaded = ConcurrentHashMap.newKeySet();

    private HostBackend() {}

    @Override
    public String name() {
        return "cpu";
    }

    @Override
    public boolean isCuda() {
        return false;
    }

    @Override
    public Stream newStream() {
        return new HostStream();
    }

    @Override
    public Allocation allocateBytes(long bytes) {
        return NativeHeap.allocate(bytes);
    }

    @Override
    public Allocation allocateMapped(long bytes) {
        return NativeHeap.allocate(bytes);
    }

    @Override
    public void fill(long address, long bytes, byte value) {
        // The system promises more than it has, and kills the process that touches too much of it.
        if (bytes > UNCHECKED_BYTES && bytes > freeBytes()) {
            throw new ShuntException("out of host memory: cannot use " + Sizes.describe(bytes) + ", with "
                    + Sizes.describe(freeBytes()) + " free");
        }
        HostMemory.fill(address, bytes, value);
    }

    @Override
    public void write(long address, ByteBuffer source) {
        HostMemory.write(address, source);
    }

    @Override
    public List<Kernel> load(List<KernelSpec> kernels) {
        kernels.forEach(kernel -> loaded.add(kernel.source()));
        return kernels.stream().<Kernel>map(HostKernel::new).toList();
    }

    /** What a GPU would have compiled for the same work. */
    public List<KernelSource> loadedSources() {
        return List.copyOf(loaded);
    }

    @Override
    public void compile(List<KernelSource> sources) {}

    @Override
    public ContextScope bind() {
        return ContextScope.NOTHING_TO_RESTORE;
    }

    @Override
    public void synchronize() {}

    @Override
    public boolean reaches(DenseTensor tensor) {
        if (tensor.home() != null) {
            return tensor.home() == this;
        }
        return HostMemory.isAddressable(tensor.address(), tensor.bytes());
    }

    @Override
    public boolean drives(Stream stream) {
        return stream instanceof HostStream host && host.isOpen();
    }

    @Override
    public boolean enableAccessTo(Backend peer) {
        return peer == this;
    }

    @Override
    public boolean mayAccess(String peer) {
        return true;
    }

    @Override
    public int ordinal() {
        return 0;
    }

    @Override
    public String identity() {
        return name();
    }

    @Override
    public boolean readsWellFrom(String peer) {
        return true;
    }

    @Override
    public String nvlinkDomain() {
        return "";
    }

    @Override
    public boolean isCoherentWithHost() {
        return true;
    }

    @Override
    public WindowMemory windowMemory() {
        return new SharedMemory();
    }

    @Override
    public Optional<String> gpuDirectObstacle() {
        return Optional.of("this rank is on the host");
    }

    @Override
    public int dmaBuffer(long address, long bytes, Cleanup owner) {
        return -1;
    }

    @Override
    public int processors() {
        return 1;
    }

    @Override
    public int concurrentStreams() {
        return Integer.MAX_VALUE;
    }

    @Override
    public long freeBytes() {
        return SystemMemory.availableBytes();
    }

    @Override
    public void setProfiling(boolean on) {}

    @Override
    public String toString() {
        return name();
    }

    private static final class HostKernel implements Kernel {
        private final ByteBuffer arguments;
        private final Consumer<ByteBuffer> code;

        HostKernel(KernelSpec spec) {
            arguments = ByteBuffer.allocate(spec.argumentBytes()).order(ByteOrder.LITTLE_ENDIAN);
            code = spec.hostKernel().get();
        }

        @Override
        public ByteBuffer arguments() {
            return arguments;
        }

        @Override
        public void launch(int blocks, Stream stream) {
            ((HostStream) stream).run(code, arguments);
        }
    }
}
