package dev.shunt.device.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.util.List;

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

    /** Blocks until every stream of the device is idle. */
    void synchronize();

    /** Whether this device's kernels may touch the tensor. */
    boolean reaches(DenseTensor tensor);

    /** Whether work for this device can be enqueued on {@code stream}. */
    boolean drives(Stream stream);

    /** Lets this device's kernels touch the memory of {@code peer}; false if the hardware cannot. */
    boolean enableAccessTo(Backend peer);

    /** Whether reading from {@code peer} is about as fast as writing to it, which it is not over PCIe. */
    boolean readsWellFrom(Backend peer);

    /** SMs; 1 for the host, where a rank is one thread. */
    int processors();

    /** How many streams can run side by side. Past that, one may queue behind another that waits for it. */
    int concurrentStreams();

    long freeBytes();

    Stopwatch newStopwatch();

    /** Tells an attached profiler to start or stop collecting. */
    void setProfiling(boolean on);

    @Override
    default Tensor allocate(DType dtype, long... shape) {
        Allocation memory = allocateBytes(DenseTensor.bytesOf(dtype, shape));
        return DenseTensor.owning(this, memory.address(), memory::release, dtype, shape);
    }
}
