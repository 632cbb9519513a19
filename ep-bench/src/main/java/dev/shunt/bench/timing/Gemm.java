package dev.shunt.bench.timing;

import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.test.harness.check.Noise;
import org.bytedeco.cuda.cublas.cublasContext;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cublas;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.FloatPointer;
import org.bytedeco.javacpp.Pointer;

/** A large square BF16 product by cuBLAS, which stands for the experts of another micro-batch. */
public final class Gemm implements AutoCloseable {
    private static final int SIZE = 4096;
    private static final long WORKSPACE_BYTES = 32 << 20;

    private final Cleanup cleanup = new Cleanup();
    private final cublasContext context = new cublasContext();
    private final FloatPointer factors = new FloatPointer(new float[] {1, 0});
    private final Tensor operand;
    private final Tensor product;
    private final Stream stream;

    /** It runs once, which loads its kernel, so no rank may be waiting. It leaves {@code sparedSms} to other work. */
    public Gemm(Backend device, int sparedSms) {
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(cleanup::close);
            operand = cleanup.add(device.allocate(DType.BF16, SIZE, SIZE), Tensor::close);
            product = cleanup.add(device.allocate(DType.BF16, SIZE, SIZE), Tensor::close);
            Tensor workspace = cleanup.add(device.allocate(DType.UINT8, WORKSPACE_BYTES), Tensor::close);
            stream = cleanup.add(device.newStream(), Stream::close);
            Noise.FINITE.fill(operand, stream); // zeros would draw less power, and run faster
            check(cudart.cudaSetDevice(device.ordinal()), "cudaSetDevice");
            check(cublas.cublasCreate_v2(context), "cublasCreate");
            cleanup.add(() -> cublas.cublasDestroy_v2(context));
            check(
                    cublas.cublasSetStream_v2(context, new CUstream_st(NativeHeap.pointerTo(stream.handle()))),
                    "cublasSetStream");
            check(
                    cublas.cublasSetWorkspace_v2(context, NativeHeap.pointerTo(workspace.address()), WORKSPACE_BYTES),
                    "cublasSetWorkspace");
            check(
                    cublas.cublasSetSmCountTarget(context, Math.max(1, device.processors() - sparedSms)),
                    "cublasSetSmCountTarget");
            enqueue();
            stream.synchronize();
            onFailure.transfer();
        } catch (LinkageError e) {
            throw new ShuntException("a GEMM needs cuBLAS, which cannot be loaded; put it on LD_LIBRARY_PATH", e);
        }
    }

    Stream stream() {
        return stream;
    }

    void enqueue() {
        Pointer both = NativeHeap.pointerTo(operand.address());
        int type = cudart.CUDA_R_16BF;
        check(
                cublas.cublasGemmEx(
                        context,
                        cublas.CUBLAS_OP_T,
                        cublas.CUBLAS_OP_N,
                        SIZE,
                        SIZE,
                        SIZE,
                        factors,
                        both,
                        type,
                        SIZE,
                        both,
                        type,
                        SIZE,
                        factors.getPointer(1),
                        NativeHeap.pointerTo(product.address()),
                        type,
                        SIZE,
                        cublas.CUBLAS_COMPUTE_32F,
                        cublas.CUBLAS_GEMM_DEFAULT),
                "cublasGemmEx");
    }

    @Override
    public void close() {
        cleanup.close();
    }

    private static void check(int status, String call) {
        if (status != 0) {
            throw new ShuntException(call + " failed with status " + status);
        }
    }
}
