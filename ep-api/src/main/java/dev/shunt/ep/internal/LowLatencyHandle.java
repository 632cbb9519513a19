package dev.shunt.ep.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Counts;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import java.util.ArrayList;
import java.util.List;

/** A handle whose routing travels with its first dispatch. */
final class LowLatencyHandle extends Handle {
    private final LowLatency kernels;
    private final int groups;
    private boolean dispatched;

    // The ids and weights, until a dispatch has read them.
    private final List<Tensor> unreadRouting = new ArrayList<>(2);

    LowLatencyHandle(Parts parts, LowLatency kernels) {
        super(parts);
        this.kernels = kernels;
        groups = geometry.groups(team.rank());
    }

    @Override
    public RowPath pathOf(Operation operation) {
        return kernels.pathOf(operation);
    }

    @Override
    public Received allocateReceived() {
        return allocateReceived(shapeOfRows(), (tokens, owner) -> {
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
        return allocateRows("allocateExpertOutput", shapeOfRows());
    }

    private long[] shapeOfRows() {
        return new long[] {groups, geometry.groupRows(), geometry.config().hidden()};
    }

    @Override
    void reroute(Tensor ids, Tensor weights, Stream stream) {
        kernels.route(ids, weights);
        dispatched = false;
        unreadRouting.clear();
        unreadRouting.add(ids);
        unreadRouting.add(weights);
    }

    @Override
    public void dispatch(Tensor tokens, Received received, Stream stream) {
        dispatch("dispatch", tokens, received, false, stream);
    }

    @Override
    public void sendDispatch(Tensor tokens, Received received, Stream stream) {
        dispatch("sendDispatch", tokens, received, true, stream);
        setPending(Operation.DISPATCH);
        awaitsComplete(received.tokens());
        awaitsComplete(countsOf(received));
        if (!geometry.isExpertMajor()) {
            awaitsComplete(received.ids());
            awaitsComplete(received.weights());
        }
    }

    private void dispatch(String call, Tensor tokens, Received received, boolean split, Stream stream) {
        check.batch("tokens", tokens, beginMove(call, stream));
        checkReceived(received);
        check.disjoint("tokens", tokens, "received tokens", received.tokens());
        check.open("the ids and weights given to route", unreadRouting);
        checkLendable("tokens", tokens, split);
        if (geometry.isExpertMajor()) {
            kernels.receiveInto(received.tokens(), countsOf(received), null, null);
        } else {
            kernels.receiveInto(received.tokens(), countsOf(received), received.ids(), received.weights());
        }
        kernels.dispatch(tokens, split, stream);
        dispatched = true;
        unreadRouting.clear();
    }

    private void checkReceived(Received received) {
        check.arrangement(received);
        checkRows("received tokens", received.tokens());
        check.vector(geometry.isExpertMajor() ? "expertCounts" : "rankCounts", countsOf(received), DType.INT32, groups);
        if (!geometry.isExpertMajor()) {
            DType idType = check.idType("received ids", received.ids());
            check.tensor("received ids", received.ids(), idType, groups, geometry.groupRows(), geometry.topK());
            check.tensor(
                    "received weights", received.weights(), DType.FP32, groups, geometry.groupRows(), geometry.topK());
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
        setPending(Operation.COMBINE);
        awaitsComplete(output);
    }

    private void combine(String call, Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        int batch = beginMove(call, stream);
        if (!dispatched) {
            throw check.wrongState("has nothing to bring home; call dispatch after route");
        }
        checkRows("expertOutput", expertOutput);
        check.batch("output", output, batch);
        check.disjoint("expertOutput", expertOutput, "output", output);
        checkLendable("expertOutput", expertOutput, split);
        kernels.combine(expertOutput, output, split, stream);
    }

    @Override
    void finish(Operation operation, Stream stream) {
        kernels.complete(operation, stream);
    }

    private void checkRows(String name, Tensor rows) {
        check.tensor(
                name,
                rows,
                geometry.config().dtype(),
                groups,
                geometry.groupRows(),
                geometry.config().hidden());
    }

    private void checkLendable(String name, Tensor input, boolean split) {
        if (split && !geometry.stagesRows()) {
            throw check.refusal("needs staging, since a low-latency send frees its input before complete, but zero-copy"
                    + " is ON; do not split the call, or use ZeroCopy.AUTO");
        }
        check.lendable(name, input);
    }

    @Override
    public Counts counts() {
        throw needsHighThroughput("counts");
    }

    @Override
    public long receivedRows(Stream stream) {
        throw needsHighThroughput("receivedRows");
    }

    @Override
    public Received allocateReceived(long rows) {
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
