package dev.shunt.device.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.internal.Require;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Optional;

/** What Shunt's own modules need of a device, beyond what users see. */
public non-sealed interface Backend extends Device {
    /** Alignment of every allocation. */
    int ALIGNMENT = 256;

    static Backend of(Device device) {
        return (Backend) device;
    }

    /** Memory with undefined contents. */
    Allocation allocateBytes(long bytes);

    /** Zeroed host memory that this device's kernels reach at the same address. */
    Allocation allocateMapped(long bytes);

    /** Fills memory and blocks until that is done. For set-up. */
    void fill(long address, long bytes, byte value);

    /** Writes the remaining bytes of {@code source} and blocks until that is done. For set-up. */
    void write(long address, ByteBuffer source);

    /** Compiles and loads kernels. On a GPU, call it only while no rank waits on another: loading would block. */
    List<Kernel> load(List<KernelSpec> kernels);

    /** Puts kernels in the cache, side by side, for a later {@link #load}. */
    void compile(List<KernelSource> sources);

    /** Blocks until every stream of the device is idle. */
    void synchronize();

    /** Whether this device's kernels may touch the tensor. */
    boolean reaches(DenseTensor tensor);

    /** Whether work for this device can be enqueued on {@code stream}. */
    boolean drives(Stream stream);

    /** Lets this device's kernels touch the memory of {@code peer}; false if the hardware cannot. */
    boolean enableAccessTo(Backend peer);

    /** Whether it may have peer access to the device of that identity, which is in another process. */
    boolean mayAccess(String peer);

    /** As CUDA numbers this process's GPUs; 0 for the host. */
    int ordinal();

    /** What other processes know the device by: {@code cpu}, or a PCI address, a space and a UUID. */
    String identity();

    /** Empty for the host. MIG slices of one card share it. */
    default String pciAddress() {
        return identity().substring(0, identity().indexOf(' ') + 1).strip();
    }

    /** Equal for GPUs that can map one another's memory from different machines; empty if this one cannot. */
    String nvlinkDomain();

    /** Whether its link to the CPU is coherent, as NVLink-C2C is. */
    boolean isCoherentWithHost();

    /** Whether reading from the device of that identity is about as fast as writing to it; over PCIe it is not. */
    boolean readsWellFrom(String peer);

    WindowMemory windowMemory();

    /** Why a network card must not write to this device's memory while kernels poll it; empty if it may. */
    Optional<String> gpuDirectObstacle();

    /** A dma-buf descriptor for whole pages of device memory, which {@code owner} closes; -1 if there can be none. */
    int dmaBuffer(long address, long bytes, Cleanup owner);

    /** SMs; 1 for the host, where a rank is one thread. */
    int processors();

    /** How many streams can run side by side. Past that, one may queue behind another that waits for it. */
    int concurrentStreams();

    long freeBytes();

    /** Makes the device's context current, allocating nothing. A thread that had none keeps it afterwards. */
    ContextScope bind();

    /** Tells an attached profiler to start or stop collecting. */
    void setProfiling(boolean on);

    @Override
    default Tensor allocate(DType dtype, long... shape) {
        Require.nonNull(dtype, "dtype");
        Require.nonNull(shape, "shape");
        Allocation memory = allocateBytes(DenseTensor.bytesOf(dtype, shape));
        return DenseTensor.owning(this, memory.address(), memory::release, dtype, shape);
    }
}
