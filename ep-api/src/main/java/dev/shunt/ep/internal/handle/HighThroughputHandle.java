package dev.shunt.ep.internal.handle;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.args.CombineTensors;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.internal.Require;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.jspecify.annotations.Nullable;

/** A handle whose routing is exchanged by {@code route}, and serves any number of calls in either direction. */
public final class HighThroughputHandle extends AbstractHandle {
    private final HighThroughput kernels;
    private final RowCounts counts;
    private final long capacity;
    private final RowFormat plain;
    private final DispatchChecker plainChecker;
    private final ByteBuffer total = ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);

    public HighThroughputHandle(Parts parts, HighThroughput kernels) {
        super(parts, kernels.keptRoutes(), kernels.keptBatch(), Integer.MAX_VALUE);
        this.kernels = kernels;
        counts = new PlanCounts(geometry.layout(), kernels.counts(lifetime));
        capacity = geometry.capacity(comm.rank());
        plain = geometry.plainRows();
        plainChecker = new DispatchChecker(check, geometry, comm.windows(), plain, Integer.MAX_VALUE);
    }

    @Override
    public RowPath pathOf(Operation operation) {
        return kernels.pathOf(operation);
    }

    @Override
    public Received allocateReceived(ScaleLayout scaleLayout) {
        return allocateReceived(capacity, scaleLayout);
    }

    @Override
    public Received allocateReceived(long rows, ScaleLayout scaleLayout) {
        return allocator.received(new long[] {rows}, scaleLayout, (tokens, owner) -> {
            if (geometry.isExpertMajor()) {
                return Received.packed(tokens, allocator.plain(owner, DType.FP32, rows))
                        .withIds(allocator.plain(owner, DType.INT32, rows));
            }
            return Received.flat(
                    tokens,
                    allocator.plain(owner, DType.INT32, rows, geometry.topK()),
                    allocator.plain(owner, DType.FP32, rows, geometry.topK()));
        });
    }

    @Override
    public Tensor allocateExpertOutput() {
        return allocateExpertOutput(capacity);
    }

    @Override
    public Tensor allocateExpertOutput(long rows) {
        return allocator.expertOutput(rows);
    }

    @Override
    void reroute(Tensor ids, @Nullable Tensor weights, Stream stream) {
        kernels.route(ids, weights, stream);
        routing.routed((int) ids.size(0), null, null, weights != null);
    }

    @Override
    public RowCounts counts() {
        checkHealthy("counts");
        return counts;
    }

    @Override
    public long receivedRows(Stream stream) {
        try {
            begin("receivedRows", stream);
            checkRouted();
            counts.total().copyTo(total, stream);
            checkOpen("receivedRows"); // route may have failed meanwhile
            routing.toldRows(Math.min(total.getInt(0), capacity));
            return routing.receivedRows();
        } finally {
            Lifetime.endCall();
        }
    }

    /**
     * For Python, which often knows a bound without asking: tensors of this many rows do until the next route. If more
     * were routed here, the kernels move nothing and fail the group.
     */
    public void expectRows(long rows, Stream stream) {
        try {
            begin("expectRows", stream);
            checkRouted();
            routing.toldRows(Math.min(rows, capacity));
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    void dispatch(Received received, boolean split, Stream stream) {
        long rows = checkRows("received tokens", received.tokens(), dispatchChecker.format());
        if (received.hasWeights()) {
            checkEntries("received weights", received.weights(), DType.FP32, rows);
            check.written("received weights", received.weights());
        }
        if (received.hasIds()) {
            checkEntries("received ids", received.ids(), check.idType("received ids", received.ids()), rows);
            check.written("received ids", received.ids());
        }
        DispatchTensors tensors = dispatchChecker.seal("received tokens");
        kernels.receiveTopKInto(Outputs.idsOf(received), Outputs.weightsOf(received));
        kernels.dispatch(Operation.DISPATCH, tensors, split, stream);
    }

    @Override
    public void dispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream) {
        dispatchBackward(outputGradients, null, rowGradients, null, false, stream);
    }

    @Override
    public void dispatchBackward(Tensor outputGradients, Quantized rowGradients, Stream stream) {
        dispatchBackward(outputGradients, null, payloadOf(rowGradients, "rowGradients"), rowGradients, false, stream);
    }

    @Override
    public void dispatchBackward(Quantized outputGradients, Quantized rowGradients, Stream stream) {
        dispatchBackward(
                payloadOf(outputGradients, "outputGradients"),
                outputGradients,
                payloadOf(rowGradients, "rowGradients"),
                rowGradients,
                false,
                stream);
    }

    @Override
    public void sendDispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream) {
        dispatchBackward(outputGradients, null, rowGradients, null, true, stream);
    }

    @Override
    public void sendDispatchBackward(Tensor outputGradients, Quantized rowGradients, Stream stream) {
        dispatchBackward(outputGradients, null, payloadOf(rowGradients, "rowGradients"), rowGradients, true, stream);
    }

    @Override
    public void sendDispatchBackward(Quantized outputGradients, Quantized rowGradients, Stream stream) {
        dispatchBackward(
                payloadOf(outputGradients, "outputGradients"),
                outputGradients,
                payloadOf(rowGradients, "rowGradients"),
                rowGradients,
                true,
                stream);
    }

    private static Tensor payloadOf(Quantized rows, String name) {
        return Require.nonNull(rows, name).payload();
    }

    private void dispatchBackward(
            Tensor outputGradients,
            @Nullable Quantized forwarded,
            Tensor rowGradients,
            @Nullable Quantized delivered,
            boolean split,
            Stream stream) {
        Require.nonNull(outputGradients, "outputGradients");
        Require.nonNull(rowGradients, "rowGradients");
        DispatchChecker checker = delivered == null ? plainChecker : dispatchChecker;
        Operation operation = delivered == null ? Operation.DISPATCH_BACKWARD : Operation.SCALED_DISPATCH_BACKWARD;
        try {
            beginMove(split ? "sendDispatchBackward" : "dispatchBackward", stream);
            int batch = batchOf(outputGradients, routing.batch());
            checker.load("outputGradients", outputGradients, forwarded, batch);
            checker.receiveInto(rowGradients, delivered);
            checkRows("rowGradients", rowGradients, checker.format());
            kernels.dispatch(operation, checker.seal("rowGradients"), split, stream);
            endMove(operation, batch, split, stream);
            if (split) {
                awaitsComplete(outputGradients, forwarded);
                awaitsComplete(rowGradients, delivered);
            }
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    int checkExpertOutput(Tensor expertOutput) {
        checkRows("expertOutput", expertOutput, plain);
        return routing.batch();
    }

    @Override
    void combine(CombineTensors tensors, boolean split, Stream stream) {
        kernels.combine(Operation.COMBINE, tensors, split, stream);
    }

    @Override
    public void combineBackward(Gradients ofRows, Gradients ofTokens, Stream stream) {
        combineBackward("combineBackward", ofRows, ofTokens, false, stream);
    }

    @Override
    public void sendCombineBackward(Gradients ofRows, Gradients ofTokens, Stream stream) {
        combineBackward("sendCombineBackward", ofRows, ofTokens, true, stream);
        awaitsComplete(ofRows.rows());
        awaitsComplete(ofRows.weights());
        awaitsComplete(ofTokens.rows());
        awaitsComplete(ofTokens.weights());
    }

    private void combineBackward(String call, Gradients ofRows, Gradients ofTokens, boolean split, Stream stream) {
        Require.nonNull(ofRows, "ofRows");
        Require.nonNull(ofTokens, "ofTokens");
        try {
            beginMove(call, stream);
            int batch = batchOf(ofTokens.rows(), routing.batch());
            checkEntries(
                    "ofRows.weights", ofRows.weights(), DType.FP32, checkRows("ofRows.rows", ofRows.rows(), plain));
            CombineTensors rows = combineChecker.backward(ofRows, ofTokens, batch);
            kernels.returnGradients(ofRows.weights(), ofTokens.weights());
            kernels.combine(Operation.COMBINE_BACKWARD, rows, split, stream);

            endMove(Operation.COMBINE_BACKWARD, batch, split, stream);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    void save(SplitCall send) {
        kernels.save(send.operation, send.arguments);
    }

    @Override
    void finish(SplitCall send, Stream stream) {
        kernels.complete(send.operation, send.arguments, stream);
    }

    /** Returns N. */
    private long checkRows(String name, Tensor tensor, RowFormat format) {
        boolean askedRows = routing.receivedRows() != RoutingState.NONE;
        long neededRows = askedRows ? routing.receivedRows() : capacity;
        long rows = tensor.dimensions() == 2 ? tensor.size(0) : neededRows;
        check.matrix(name, tensor, format.outputType(), rows, format.outputLength());
        if (rows < neededRows) {
            String rule = askedRows
                    ? neededRows + " were routed here; allocate as many as receivedRows says"
                    : "the handle's capacity is " + capacity + "; allocate that many, lower it with withCapacity, or"
                            + " ask receivedRows after each route";
            throw check.refusal("got " + name + " of " + rows + " rows, but " + rule);
        }
        return Limit.RECEIVED_TENSOR_ROWS.check(rows);
    }

    /** Of a tensor with a value for each row, or in the flat layout for each of its top-k entries. */
    private void checkEntries(String name, Tensor entries, DType dtype, long rows) {
        if (geometry.isExpertMajor()) {
            check.vector(name, entries, dtype, rows);
        } else {
            check.matrix(name, entries, dtype, rows, geometry.topK());
        }
    }
}
