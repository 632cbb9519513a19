package dev.shunt.ep.internal.handle;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.internal.Require;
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
    private final DispatchTensors gradients = new DispatchTensors();
    private final ByteBuffer total = ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);

    public HighThroughputHandle(Parts parts, HighThroughput kernels) {
        super(parts, kernels.keptRoutes());
        this.kernels = kernels;
        counts = new PlanCounts(geometry.layout(), kernels.counts(lifetime));
        capacity = geometry.capacity(comm.rank());
        plain = geometry.plainRows();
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
        return allocateReceived(new long[] {rows}, scaleLayout, (tokens, owner) -> {
            if (geometry.isExpertMajor()) {
                return Received.packed(tokens, allocate(owner, DType.FP32, rows));
            }
            return Received.flat(
                    tokens,
                    allocate(owner, DType.INT32, rows, geometry.topK()),
                    allocate(owner, DType.FP32, rows, geometry.topK()));
        });
    }

    @Override
    public Tensor allocateExpertOutput() {
        return allocateExpertOutput(capacity);
    }

    @Override
    public Tensor allocateExpertOutput(long rows) {
        return allocateExpertRows(rows);
    }

    @Override
    void reroute(Tensor ids, Tensor weights, Stream stream) {
        kernels.route(ids, weights, stream);
        routing.routed((int) ids.size(0), null, null);
    }

    @Override
    public RowCounts counts() {
        checkOpen("counts");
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

    @Override
    void awaitsComplete(Received received, Tensor tokens, @Nullable Tensor scales) {
        awaitsComplete(tokens);
        awaitsComplete(scales);
        awaitsComplete(received.weights());
        awaitsComplete(geometry.isExpertMajor() ? null : received.ids());
    }

    @Override
    void dispatch(Received received, boolean split, Stream stream) {
        long rows = checkRows("received tokens", received.tokens(), dispatchChecker.format());
        checkWeights("received weights", received.weights(), rows);
        check.written("received weights", received.weights());
        Tensor ids = geometry.isExpertMajor() ? null : received.ids();
        if (ids != null) {
            check.matrix("received ids", ids, check.idType("received ids", ids), rows, geometry.topK());
            check.written("received ids", ids);
        }
        DispatchTensors tensors = dispatchChecker.seal(received);
        kernels.receiveTopKInto(ids, received.weights());
        kernels.dispatch(Operation.DISPATCH, tensors, split, stream);
    }

    @Override
    public void dispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream) {
        dispatchBackward("dispatchBackward", outputGradients, rowGradients, false, stream);
    }

    @Override
    public void sendDispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream) {
        dispatchBackward("sendDispatchBackward", outputGradients, rowGradients, true, stream);
        awaitsComplete(outputGradients, rowGradients);
    }

    private void dispatchBackward(
            String call, Tensor outputGradients, Tensor rowGradients, boolean split, Stream stream) {
        Require.nonNull(outputGradients, "outputGradients");
        Require.nonNull(rowGradients, "rowGradients");
        try {
            int batch = beginMove(call, "outputGradients", outputGradients, stream);
            checkRows("rowGradients", rowGradients, plain);
            check.written("rowGradients", rowGradients);
            check.read("outputGradients", outputGradients);
            check.inputWindowOffset("outputGradients", outputGradients);
            gradients.set(outputGradients, rowGradients);
            kernels.dispatch(Operation.DISPATCH_BACKWARD, gradients, split, stream);
            endMove(Operation.DISPATCH_BACKWARD, batch, split, stream);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public void combine(Tensor expertOutput, Tensor output, Stream stream) {
        combine("combine", expertOutput, output, false, stream);
    }

    @Override
    public void sendCombine(Tensor expertOutput, Tensor output, Stream stream) {
        combine("sendCombine", expertOutput, output, true, stream);
        awaitsComplete(expertOutput, output);
    }

    private void combine(String call, Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        Require.nonNull(expertOutput, "expertOutput");
        Require.nonNull(output, "output");
        try {
            int batch = beginMove(call, "output", output, stream);
            checkCombineTensors("expertOutput", expertOutput, "output", output);
            kernels.combine(Operation.COMBINE, expertOutput, output, split, stream);
            endMove(Operation.COMBINE, batch, split, stream);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public void combineBackward(Gradients ofRows, Gradients ofTokens, Stream stream) {
        combineBackward("combineBackward", ofRows, ofTokens, false, stream);
    }

    @Override
    public void sendCombineBackward(Gradients ofRows, Gradients ofTokens, Stream stream) {
        combineBackward("sendCombineBackward", ofRows, ofTokens, true, stream);
        awaitsComplete(ofRows.rows(), ofTokens.rows());
        awaitsComplete(ofRows.weights(), ofTokens.weights());
    }

    private void combineBackward(String call, Gradients ofRows, Gradients ofTokens, boolean split, Stream stream) {
        Require.nonNull(ofRows, "ofRows");
        Require.nonNull(ofTokens, "ofTokens");
        try {
            int batch = beginMove(call, "ofTokens.rows", ofTokens.rows(), stream);
            long rows = checkCombineTensors("ofRows.rows", ofRows.rows(), "ofTokens.rows", ofTokens.rows());
            checkWeights("ofRows.weights", ofRows.weights(), rows);
            check.matrix("ofTokens.weights", ofTokens.weights(), DType.FP32, batch, geometry.topK());
            check.written("ofTokens.weights", ofTokens.weights());
            check.read("ofRows.weights", ofRows.weights());
            check.read("ofRows.rows", ofRows.rows());
            kernels.returnGradients(ofRows.weights(), ofTokens.weights());
            kernels.combine(Operation.COMBINE_BACKWARD, ofRows.rows(), ofTokens.rows(), split, stream);
            if (!split) {
                kernels.gatherWeightGradients(stream);
            }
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

    /** Checks this rank's own rows too, and returns B. */
    private int beginMove(String call, String name, Tensor own, Stream stream) {
        beginMove(call, stream);
        int batch = batchOf(own, routing.batch());
        check.batch(name, own, batch);
        return batch;
    }

    private void awaitsComplete(Tensor input, Tensor output) {
        awaitsComplete(input);
        awaitsComplete(output);
    }

    /** Returns N. */
    private long checkCombineTensors(String inputName, Tensor input, String outputName, Tensor output) {
        long rows = checkRows(inputName, input, plain);
        check.written(outputName, output);
        check.read(inputName, input);
        check.inputWindowOffset(inputName, input);
        return rows;
    }

    private long checkRows(String name, Tensor tensor, RowFormat format) {
        boolean askedRows = routing.receivedRows() != RoutingState.NONE;
        long neededRows = askedRows ? routing.receivedRows() : capacity;
        long rows = tensor.dimensions() == 2 ? tensor.size(0) : neededRows;
        check.matrix(name, tensor, format.outputType(), rows, format.length());
        if (rows < neededRows) {
            String rule = askedRows
                    ? neededRows + " were routed here; allocate as many as receivedRows says"
                    : "the handle's capacity is " + capacity + "; allocate that many, lower it with withCapacity, or"
                            + " ask receivedRows after each route";
            throw check.refusal("got " + name + " of " + rows + " rows, but " + rule);
        }
        return Limit.RECEIVED_TENSOR_ROWS.check(rows);
    }

    private void checkWeights(String name, Tensor weights, long rows) {
        if (geometry.isExpertMajor()) {
            check.vector(name, weights, DType.FP32, rows);
        } else {
            check.matrix(name, weights, DType.FP32, rows, geometry.topK());
        }
    }
}
