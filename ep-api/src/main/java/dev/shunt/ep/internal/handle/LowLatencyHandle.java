package dev.shunt.ep.internal.handle;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.internal.Require;
import dev.shunt.quant.ScaleLayout;
import org.jspecify.annotations.Nullable;

/** A handle whose routing travels with its first dispatch. */
public final class LowLatencyHandle extends AbstractHandle {
    private final LowLatency kernels;
    private final int groups;
    private final @Nullable Workspace workspace;

    public LowLatencyHandle(Parts parts, LowLatency kernels) {
        super(parts, kernels.keptRoutes());
        this.kernels = kernels;
        groups = geometry.groups(comm.rank());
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
        return allocateReceived(new long[] {groups, geometry.groupRows()}, scaleLayout, (tokens, owner) -> {
            if (workspace != null) {
                workspace.checkVacant();
            }
            Tensor counts = allocate(owner, DType.INT32, groups);
            if (geometry.weighsInCombine()) {
                return Received.expertMajor(tokens, counts);
            }
            if (geometry.isExpertMajor()) {
                return Received.expertMajor(tokens, counts, allocate(owner, DType.FP32, groups, geometry.groupRows()));
            }
            long[] shape = {groups, geometry.groupRows(), geometry.topK()};
            return Received.rankMajor(
                    tokens, counts, allocate(owner, DType.INT32, shape), allocate(owner, DType.FP32, shape));
        });
    }

    @Override
    public Tensor allocateExpertOutput() {
        return allocateExpertRows(groups, geometry.groupRows());
    }

    @Override
    void reroute(Tensor ids, Tensor weights, Stream stream) {
        if (workspace != null) {
            workspace.checkBetweenSteps();
        }
        routing.routed((int) ids.size(0), ids, weights);
    }

    @Override
    void awaitsComplete(Received received, Tensor tokens, @Nullable Tensor scales) {
        awaitsComplete(countsOf(received));
        awaitsComplete(idsOf(received));
        awaitsComplete(weightsOf(received));
    }

    @Override
    void dispatch(Received received, boolean split, Stream stream) {
        checkReceived(received);
        DispatchTensors rows = dispatchChecker.seal(received);
        checkUnread(routing.unreadIds());
        checkUnread(routing.unreadWeights());
        checkSplittable(split);
        if (workspace != null) {
            workspace.checkTokens(received.tokens());
            workspace.takeTurn(Operation.DISPATCH);
        }
        kernels.receiveTopKInto(countsOf(received), idsOf(received), weightsOf(received));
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
                "received tokens",
                received.tokens(),
                format.outputType(),
                groups,
                geometry.groupRows(),
                format.length());
        String counts = geometry.isExpertMajor() ? "expertCounts" : "rankCounts";
        check.vector(counts, countsOf(received), DType.INT32, groups);
        check.written(counts, countsOf(received));
        if (!geometry.isExpertMajor()) {
            DType idType = check.idType("received ids", received.ids());
            check.tensor("received ids", received.ids(), idType, groups, geometry.groupRows(), geometry.topK());
            check.tensor(
                    "received weights", received.weights(), DType.FP32, groups, geometry.groupRows(), geometry.topK());
            check.written("received ids", received.ids());
        } else if (received.hasWeights()) {
            check.matrix("received weights", received.weights(), DType.FP32, groups, geometry.groupRows());
        } else if (!geometry.weighsInCombine()) {
            throw check.refusal("is on a handle whose experts apply the weights, but got nowhere to put them; give"
                    + " Received.expertMajor a tensor for them, or use withWeightsInCombine(true)");
        }
        if (received.hasWeights()) {
            check.written("received weights", received.weights());
        }
    }

    private @Nullable Tensor idsOf(Received received) {
        return geometry.isExpertMajor() ? null : received.ids();
    }

    private static @Nullable Tensor weightsOf(Received received) {
        return received.hasWeights() ? received.weights() : null;
    }

    private Tensor countsOf(Received received) {
        return geometry.isExpertMajor() ? received.expertCounts() : received.rankCounts();
    }

    @Override
    public void combine(Tensor expertOutput, Tensor output, Stream stream) {
        combine("combine", expertOutput, output, false, stream);
    }

    @Override
    public void sendCombine(Tensor expertOutput, Tensor output, Stream stream) {
        combine("sendCombine", expertOutput, output, true, stream);
        awaitsComplete(output);
    }

    private void combine(String call, Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        Require.nonNull(expertOutput, "expertOutput");
        Require.nonNull(output, "output");
        try {
            beginMove(call, stream);
            if (routing.combinableBatch() == RoutingState.NONE) {
                throw check.wrongState("has nothing to combine; call dispatch after route");
            }
            int batch = batchOf(output, routing.combinableBatch());
            EpConfig config = geometry.config();
            check.tensor("expertOutput", expertOutput, config.dtype(), groups, geometry.groupRows(), config.hidden());
            check.batch("output", output, batch);
            check.written("output", output);
            check.read("expertOutput", expertOutput);
            checkSplittable(split);
            check.inputWindowOffset("expertOutput", expertOutput);
            if (workspace != null) {
                workspace.takeTurn(Operation.COMBINE);
            }
            kernels.combine(expertOutput, output, split, stream);
            endMove(Operation.COMBINE, batch, split, stream);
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
