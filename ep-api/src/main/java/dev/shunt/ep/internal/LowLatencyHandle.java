package dev.shunt.ep.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.kernels.internal.Consignment;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowFormat;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.quant.ScaleLayout;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A handle whose routing travels with its first dispatch. */
final class LowLatencyHandle extends Handle {
    private final LowLatency kernels;
    private final int groups;
    private final @Nullable Workspace workspace;
    private boolean dispatched;

    // The ids and weights, until a dispatch has read them.
    private final List<Tensor> unreadRouting = new ArrayList<>(2);

    LowLatencyHandle(Parts parts, LowLatency kernels) {
        super(parts, kernels.keptRoutes());
        this.kernels = kernels;
        groups = geometry.groups(team.rank());
        workspace = geometry.handle().workspace() ? new Workspace(check, team.rank()) : null;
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
            if (geometry.isExpertMajor()) {
                return Received.expertMajor(tokens, counts);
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
            workspace.checkBetweenSteps(stream);
        }
        kernels.route(ids, weights);
        dispatched = false;
        unreadRouting.clear();
        unreadRouting.add(ids);
        unreadRouting.add(weights);
    }

    @Override
    void awaitsComplete(Received received, Tensor tokens, @Nullable Tensor scales) {
        awaitsComplete(countsOf(received));
        if (!geometry.isExpertMajor()) {
            awaitsComplete(received.ids());
            awaitsComplete(received.weights());
        }
    }

    @Override
    void dispatch(Received received, boolean split, Stream stream) {
        checkReceived(received);
        Consignment rows = shipping.seal(received);
        check.open("the ids and weights given to route", unreadRouting);
        for (int i = 0; i < unreadRouting.size(); i++) {
            check.read("the ids and weights given to route", unreadRouting.get(i));
        }
        checkSplittable(split);
        if (workspace != null) {
            workspace.checkTokens(received.tokens());
            workspace.takeTurn(Operation.DISPATCH, stream);
        }
        if (geometry.isExpertMajor()) {
            kernels.labelInto(countsOf(received), null, null);
        } else {
            kernels.labelInto(countsOf(received), received.ids(), received.weights());
        }
        kernels.dispatch(rows, split, stream);
        dispatched = true;
        unreadRouting.clear();
    }

    private void checkReceived(Received received) {
        RowFormat format = shipping.format();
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
            check.written("received weights", received.weights());
        }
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
        int batch = beginMove(call, stream);
        if (!dispatched) {
            throw check.wrongState("has nothing to bring home; call dispatch after route");
        }
        EpConfig config = geometry.config();
        check.tensor("expertOutput", expertOutput, config.dtype(), groups, geometry.groupRows(), config.hidden());
        check.batch("output", output, batch);
        check.written("output", output);
        check.read("expertOutput", expertOutput);
        checkSplittable(split);
        check.lendable("expertOutput", expertOutput);
        if (workspace != null) {
            workspace.takeTurn(Operation.COMBINE, stream);
        }
        kernels.combine(expertOutput, output, split, stream);
        endMove(Operation.COMBINE, split, stream);
    }

    @Override
    void finish(Operation operation, Stream stream) {
        kernels.complete(operation, stream);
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
        return new IllegalStateException("rank " + team.rank() + ": " + call
                + " is for high throughput, but this group is low-latency; create one with EpConfig.highThroughput()");
    }
}
