package dev.shunt.examples;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.util.List;
import org.bytedeco.cuda.cublas.cublasContext;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cublas;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.FloatPointer;
import org.bytedeco.javacpp.Pointer;

/**
 * A rank's experts: {@code down · (silu(gate · x) * (up · x))}, as two batched matrix products. They work on all of an
 * expert's rows, used or not, where a server's grouped GEMM would stop at {@code Received.expertCounts()}.
 */
final class CublasExperts implements AutoCloseable {
    private static final long WORKSPACE_BYTES = 32 << 20;

    private final cublasContext context = new cublasContext();
    private final FloatPointer one = new FloatPointer(new float[] {1});
    private final FloatPointer zero = new FloatPointer(new float[] {0});
    private final SwiGlu swiGlu;
    private final Tensor gateUp;
    private final Tensor down;
    private final Tensor gated;
    private final Tensor activations;
    private final Tensor workspace;

    /** The weights are BF16: {@code [L, 2I, H]} with the gate's rows first, and {@code [L, H, I]}. */
    CublasExperts(Device device, Tensor gateUp, Tensor down, long rows, Stream stream) {
        this.gateUp = gateUp;
        this.down = down;
        gated = device.allocate(DType.BF16, gateUp.size(0), rows, gateUp.size(1));
        activations = device.allocate(DType.BF16, down.size(0), rows, down.size(2));
        workspace = device.allocate(DType.UINT8, WORKSPACE_BYTES);
        check(cudart.cudaSetDevice(0), "cudaSetDevice"); // Shunt works in this same primary context
        CUstream_st queue = new CUstream_st(pointerTo(stream.handle()));
        check(cublas.cublasCreate_v2(context), "cublasCreate");
        check(cublas.cublasSetStream_v2(context, queue), "cublasSetStream");
        // Without one of its own, cuBLAS would allocate inside the graph.
        check(
                cublas.cublasSetWorkspace_v2(context, pointerTo(workspace.address()), WORKSPACE_BYTES),
                "cublasSetWorkspace");
        swiGlu = new SwiGlu(queue);
    }

    /** Both are {@code [L, rows, H]}. */
    void enqueue(Tensor tokens, Tensor results) {
        multiply(tokens, gateUp, gated);
        swiGlu.enqueue(gated, activations);
        multiply(activations, down, results);
    }

    /** {@code rows · weights^T} for each expert. cuBLAS is column-major, so it computes the transpose. */
    private void multiply(Tensor rows, Tensor weights, Tensor product) {
        int count = (int) rows.size(1);
        int depth = (int) rows.size(2);
        int width = (int) weights.size(1);
        int type = cudart.CUDA_R_16BF;
        check(
                cublas.cublasGemmStridedBatchedEx(
                        context,
                        cublas.CUBLAS_OP_T,
                        cublas.CUBLAS_OP_N,
                        width,
                        count,
                        depth,
                        one,
                        pointerTo(weights.address()),
                        type,
                        depth,
                        (long) width * depth,
                        pointerTo(rows.address()),
                        type,
                        depth,
                        (long) count * depth,
                        zero,
                        pointerTo(product.address()),
                        type,
                        width,
                        (long) count * width,
                        (int) rows.size(0),
                        cublas.CUBLAS_COMPUTE_32F,
                        cublas.CUBLAS_GEMM_DEFAULT),
                "cublasGemmStridedBatchedEx");
    }

    private static Pointer pointerTo(long value) {
        return new Pointer() {
            {
                address = value;
            }
        };
    }

    static void check(int status, String call) {
        if (status != 0) {
            throw new IllegalStateException(call + " failed with status " + status);
        }
    }

    @Override
    public void close() {
        swiGlu.close();
        check(cublas.cublasDestroy_v2(context), "cublasDestroy");
        List.of(gated, activations, workspace).forEach(Tensor::close);
    }
}
