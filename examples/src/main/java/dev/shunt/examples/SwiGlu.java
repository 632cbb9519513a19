package dev.shunt.examples;

import static dev.shunt.examples.CublasExperts.check;
import static java.util.Objects.requireNonNull;

import dev.shunt.device.Tensor;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import org.bytedeco.cuda.cudart.CUfunc_st;
import org.bytedeco.cuda.cudart.CUmod_st;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.cuda.global.nvrtc;
import org.bytedeco.cuda.nvrtc._nvrtcProgram;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.LongPointer;
import org.bytedeco.javacpp.PointerPointer;
import org.bytedeco.javacpp.SizeTPointer;

/** The experts' activation, which cuBLAS lacks: a kernel of one's own, launched on Shunt's stream. */
final class SwiGlu implements AutoCloseable {
    private final CUmod_st module = new CUmod_st();
    private final CUfunc_st kernel = new CUfunc_st();
    private final CUstream_st stream;

    SwiGlu(CUstream_st stream) {
        this.stream = stream;
        _nvrtcProgram program = new _nvrtcProgram();
        PointerPointer<?> none = new PointerPointer<>();
        check(
                nvrtc.nvrtcCreateProgram(
                        program, new BytePointer(source()), new BytePointer("swiglu.cuh"), 0, none, none),
                "nvrtcCreateProgram");
        check(
                nvrtc.nvrtcCompileProgram(program, 1, new PointerPointer<>("--gpu-architecture=sm_" + architecture())),
                "nvrtcCompileProgram");
        SizeTPointer size = new SizeTPointer(1);
        check(nvrtc.nvrtcGetCUBINSize(program, size), "nvrtcGetCUBINSize");
        BytePointer cubin = new BytePointer(size.get());
        check(nvrtc.nvrtcGetCUBIN(program, cubin), "nvrtcGetCUBIN");
        check(nvrtc.nvrtcDestroyProgram(program), "nvrtcDestroyProgram");
        check(cudart.cuModuleLoadData(module, cubin), "cuModuleLoadData");
        check(cudart.cuModuleGetFunction(kernel, module, "swiGlu"), "cuModuleGetFunction");
    }

    /** From {@code [L, rows, 2I]} to {@code [L, rows, I]}. */
    void enqueue(Tensor gated, Tensor activations) {
        try (LongPointer values = new LongPointer(gated.address(), activations.address(), activations.size(2));
                PointerPointer<?> arguments =
                        new PointerPointer<>(values, values.getPointer(1), values.getPointer(2))) {
            int rows = (int) (activations.size(0) * activations.size(1));
            check(
                    cudart.cuLaunchKernel(kernel, rows, 1, 1, 128, 1, 1, 0, stream, arguments, new PointerPointer<>()),
                    "cuLaunchKernel");
        }
    }

    private static int architecture() {
        int[] major = new int[1];
        int[] minor = new int[1];
        check(
                cudart.cudaDeviceGetAttribute(major, cudart.cudaDevAttrComputeCapabilityMajor, 0),
                "cudaDeviceGetAttribute");
        check(
                cudart.cudaDeviceGetAttribute(minor, cudart.cudaDevAttrComputeCapabilityMinor, 0),
                "cudaDeviceGetAttribute");
        return 10 * major[0] + minor[0];
    }

    private static String source() {
        try (InputStream in = requireNonNull(SwiGlu.class.getResourceAsStream("swiglu.cuh"))) {
            return new String(in.readAllBytes(), StandardCharsets.UTF_8);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    @Override
    public void close() {
        check(cudart.cuModuleUnload(module), "cuModuleUnload");
    }
}
