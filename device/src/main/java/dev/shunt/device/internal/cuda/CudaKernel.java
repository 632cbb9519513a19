package dev.shunt.device.internal.cuda;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.bytedeco.cuda.cudart.CUfunc_st;
import org.bytedeco.cuda.cudart.CUlaunchAttribute;
import org.bytedeco.cuda.cudart.CUlaunchConfig;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.javacpp.PointerPointer;

/**
 * A loaded function, with all that a launch passes to the driver in one buffer.
 *
 * <pre>
 * | CUlaunchConfig | CUlaunchAttribute | pointer to the arguments | arguments |
 * </pre>
 */
final class CudaKernel implements Kernel {
    private static final int EARLY_START_ARCHITECTURE = 90;
    private static final int ATTRIBUTE = Loader.sizeof(CUlaunchConfig.class);
    private static final int PARAMETERS = ATTRIBUTE + Loader.sizeof(CUlaunchAttribute.class);
    private static final int ARGUMENTS = PARAMETERS + Long.BYTES;
    private static final int BLOCKS = Loader.offsetof(CUlaunchConfig.class, "gridDimX");
    private static final int STREAM = Loader.offsetof(CUlaunchConfig.class, "hStream");

    private final CUfunc_st function;
    private final ByteBuffer memory;
    private final ByteBuffer arguments;
    private final CUlaunchConfig config;
    private final PointerPointer<Pointer> parameters;

    CudaKernel(CUfunc_st function, KernelSpec spec, int architecture) {
        this.function = function;
        memory = ByteBuffer.allocateDirect(ARGUMENTS + spec.argumentBytes()).order(ByteOrder.LITTLE_ENDIAN);
        arguments = memory.slice(ARGUMENTS, spec.argumentBytes()).order(ByteOrder.LITTLE_ENDIAN);
        long address = new Pointer(memory).address();
        memory.putLong(PARAMETERS, address + ARGUMENTS);
        parameters = new PointerPointer<>(NativeHeap.pointerTo(address + PARAMETERS));
        config = new CUlaunchConfig(NativeHeap.pointerTo(address));
        config.gridDimY(1).gridDimZ(1).blockDimX(spec.threads()).blockDimY(1).blockDimZ(1);
        if (spec.startsEarly() && architecture >= EARLY_START_ARCHITECTURE) {
            CUlaunchAttribute early = new CUlaunchAttribute(NativeHeap.pointerTo(address + ATTRIBUTE));
            early.id(cudart.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
            early.value().programmaticStreamSerializationAllowed(1);
            config.attrs(early).numAttrs(1);
        }
    }

    @Override
    public ByteBuffer arguments() {
        return arguments;
    }

    @Override
    public void launch(int blocks, Stream stream) {
        memory.putInt(BLOCKS, blocks).putLong(STREAM, stream.handle());
        try (ContextScope scope = ((CudaStream) stream).bind()) {
            Driver.check(cudart.cuLaunchKernelEx(config, function, parameters, null), "cuLaunchKernelEx");
        } finally {
            Reference.reachabilityFence(memory); // the driver reads it by its address
        }
    }
}
