package dev.shunt.ep.internal.handle;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.kernels.internal.args.CombineTensors;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import org.jspecify.annotations.Nullable;

/** A handle whose routing travels with its first dispatch. */
public final class LowLatencyHandle extends AbstractHandle {
    private final LowLatency kernels;
    private final int groups;
    private final int groupRows;
    private final @Nullable Workspace workspace;

    public LowLatencyHandle(Parts parts, LowLatency kernels) {
        super(parts, kernels.keptRoutes(), kernels.keptBatch(), kernels.mostDirectTokens());
        this.kernels = kernels;
        groups = geometry.groups(comm.rank());
        groupRows = geometry.groupRows();
        workspace = geometry.handle().workspace() ? new Workspace(check, routing, comm.rank()) : null;
    }

    @Override
    public RowPath pathOf(Operation operation) {
        return kernels.pathOf(operation);
    }

    @Override
    public Received allocateReceived(ScaleLayout scaleLayout) {
        Received received = allocateTensors(scaleLayout);
        if (workspace != null) {
            workspace.adopt(received.tokens());
        }
        return received;
    }

    private Received allocateTensors(ScaleLayout scaleLayout) {
        return allocator.received(new long[] {groups, groupRows}, scaleLayout, (tokens, owner) -> {
            if (workspace != null) {
                workspace.checkVacant();
            }
            Tensor counts = allocator.plain(owner, DType.INT32, groups);
            if (geometry.weighsInCombine()) {
                return Received.expertMajor(tokens, counts);
            }
            if (geometry.isExpertMajor()) {
                return Received.expertMajor(tokens, counts, allocator.plain(owner, DType.FP32, groups, groupRows));
            }
            long[] shape = {groups, groupRows, geometry.topK()};
            return Received.rankMajor(
                    tokens,
                    counts,
                    allocator.plain(owner, DType.INT32, shape),
                    allocator.plain(owner, DType.FP32, shape));
        });
    }

    @Override
    public Tensor allocateExpertOutput() {
        return allocator.expertOutput(groups, groupRows);
    }

    /** For Python, where a call into Java costs more than {@link #route} does. */
    public void routeAndDispatch(
            Tensor ids, @Nullable Tensor weights, Tensor tokens, Received received, boolean split, Stream stream) {
        setRouting(ids, weights, stream);
        dispatch(tokens, null, received, split, stream);
    }

    /** The same, for tokens that are forwarded with their scales. */
    public void routeAndDispatch(
            Tensor ids, @Nullable Tensor weights, Quantized tokens, Received received, boolean split, Stream stream) {
        setRouting(ids, weights, stream);
        dispatch(tokens.payload(), tokens, received, split, stream);
    }

    @Override
    void reroute(Tensor ids, @Nullable Tensor weights, Stream stream) {
        checkBetweenSteps();
        routing.routed((int) ids.size(0), ids, weights, weights != null);
    }

    @Override
    void dispatch(Received received, boolean split, Stream stream) {
        checkReceived(received);
        DispatchTensors rows = dispatchChecker.seal("received tokens");
        checkUnread(routing.unreadIds());
        checkUnread(routing.unreadWeights());
        checkSplittable(split);
        if (workspace != null) {
            workspace.checkTokens(received.tokens());
            workspace.takeTurn(Operation.DISPATCH);
        }
        kernels.receiveTopKInto(Outputs.countsOf(received), Outputs.idsOf(received), Outputs.weightsOf(received));
        kernels.route(routing.unreadIds(), routing.unreadWeights());
        kernels.dispatch(rows, split, stream);
        routing.dispatched((int) rows.input().size(0));
    }

    private void checkUnread(@Nullable Tensor given) {
        if (given != null) {
            check.open("the ids and weights given to route", given);
            check.read("the ids and weights given to route", given);
        }
    }

    private void checkReceived(Received received) {
        RowFormat format = dispatchChecker.format();
        check.tensor(
                "received tokens", received.tokens(), format.outputType(), groups, groupRows, format.outputLength());
        Tensor counts = Outputs.countsOf(received);
        if (counts != null) {
            String name = geometry.isExpertMajor() ? "expertCounts" : "rankCounts";
            check.vector(name, counts, DType.INT32, groups);
            check.written(name, counts);
        }
        if (received.hasIds()) {
            DType idType = check.idType("received ids", received.ids());
            check.tensor("received ids", received.ids(), idType, groups, groupRows, geometry.topK());
            check.written("received ids", received.ids());
        }
        if (!received.hasWeights()) {
            return;
        }
        if (geometry.isExpertMajor()) {
            check.matrix("received weights", received.weights(), DType.FP32, groups, groupRows);
        } else {
            check.tensor("received weights", received.weights(), DType.FP32, groups, groupRows, geometry.topK());
        }
        check.written("received weights", received.weights());
    }

    @Override
    int checkExpertOutput(Tensor expertOutput) {
        if (routing.combinableBatch() == RoutingState.NONE) {
            throw check.wrongState("has nothing to combine; call dispatch after route");
        }
        check.tensor("expertOutput", expertOutput, geometry.dtype(), groups, groupRows, geometry.hidden());
        return routing.combinableBatch();
    }

    @Override
    void combine(CombineTensors tensors, boolean split, Stream stream) {
        checkSplittable(split);
        if (workspace != null) {
            workspace.takeTurn(Operation.COMBINE);
        }
        kernels.combine(tensors, split, stream);
    }

    /**
     * For {@code deep_ep}, whose callers may reuse the experts' output before they complete. From now on a split
     * combine with weights waits for the peers' weights, and then sends its rows.
     */
    public void sendRowsWithWeights() {
        kernels.sendRowsWithWeights();
    }

    @Override
    void checkBetweenSteps() {
        if (workspace != null) {
            workspace.checkBetweenSteps();
        }
    }

    @Override
    void save(SplitCall send) {
        kernels.save(send.arguments);
    }

    @Override
    void finish(SplitCall send, Stream stream) {
        kernels.complete(send.arguments, stream);
    }

    private void checkSplittable(boolean split) {
        if (split && !geometry.stagesRows()) {
            throw check.refusal("needs staging, since a low-latency send frees its input before complete, but zero-copy"
                    + " is ON; do not split the call, or use ZeroCopy.AUTO");
        }
    }

    @Override
    public RowCounts counts() {
        throw needsHighThroughput("counts");
    }

    @Override
    public long receivedRows(Stream stream) {
        throw needsHighThroughput("receivedRows");
    }

    @Override
    public Received allocateReceived(long rows, ScaleLayout scaleLayout) {
        throw needsHighThroughput("allocateReceived with a number of rows");
    }

    @Override
    public Tensor allocateExpertOutput(long rows) {
        throw needsHighThroughput("allocateExpertOutput with a number of rows");
    }

    @Override
    public void dispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream) {
        throw needsHighThroughput("dispatchBackward");
    }

    @Override
    public void sendDispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream) {
        throw needsHighThroughput("sendDispatchBackward");
    }

    @Override
    public void dispatchBackward(Tensor outputGradients, Quantized rowGradients, Stream stream) {
        throw needsHighThroughput("dispatchBackward");
    }

    @Override
    public void dispatchBackward(Quantized outputGradients, Quantized rowGradients, Stream stream) {
        throw needsHighThroughput("dispatchBackward");
    }

    @Override
    public void sendDispatchBackward(Tensor outputGradients, Quantized rowGradients, Stream stream) {
        throw needsHighThroughput("sendDispatchBackward");
    }

    @Override
    public void sendDispatchBackward(Quantized outputGradients, Quantized rowGradients, Stream stream) {
        throw needsHighThroughput("sendDispatchBackward");
    }

    @Override
    public void combineBackward(Gradients ofRows, Gradients ofTokens, Stream stream) {
        throw needsHighThroughput("combineBackward");
    }

    @Override
    public void sendCombineBackward(Gradients ofRows, Gradients ofTokens, Stream stream) {
        throw needsHighThroughput("sendCombineBackward");
    }

    private IllegalStateException needsHighThroughput(String call) {
        return new IllegalStateException("rank " + comm.rank() + ": " + call
                + " is for high throughput, but this group is low-latency; create one with EpConfig.highThroughput()");
    }
}
