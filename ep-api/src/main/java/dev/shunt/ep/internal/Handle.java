package dev.shunt.ep.internal;

import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.LowLatency;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.Strategy;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The one implementation of {@link EpHandle}. Each call validates, launches, and only then changes any state. */
public final class Handle implements EpHandle {
    private final Group group;
    private final Lane lane;
    private final Geometry geometry;
    private final LowLatency kernels;
    private final Cleanup cleanup;
    private final CallChecker check;

    private int batch = -1;
    private boolean dispatched;
    private boolean closed;
    private @Nullable Operation pending;

    // Tensors that a later call will touch, kept to see that they are still open then.
    private final List<Tensor> unreadRouting = new ArrayList<>(2);
    private final List<Tensor> unwrittenOutputs = new ArrayList<>(4);

    Handle(Group group, Lane lane, Geometry geometry, LowLatency kernels, Cleanup cleanup) {
        this.group = group;
        this.lane = lane;
        this.geometry = geometry;
        this.kernels = kernels;
        this.cleanup = cleanup;
        check = new CallChecker(group.team(), geometry);
    }

    public Geometry geometry() {
        return geometry;
    }

    public Strategy strategy() {
        return kernels.strategy();
    }

    @Override
    public Received allocateReceived() {
        Team team = group.team();
        try (Cleanup onFailure = new Cleanup()) {
            Tensor tokens = onFailure.add(allocateRows("allocateReceived"), Tensor::close);
            Received received = team.collectives().together("allocateReceived", () -> {
                Device device = team.device();
                Tensor counts = onFailure.add(device.allocate(DType.INT32, tokens.size(0)), Tensor::close);
                if (geometry.isExpertMajor()) {
                    return Received.expertMajor(tokens, counts);
                }
                long[] shape = {tokens.size(0), tokens.size(1), geometry.topK()};
                Tensor ids = onFailure.add(device.allocate(DType.INT32, shape), Tensor::close);
                Tensor weights = onFailure.add(device.allocate(DType.FP32, shape), Tensor::close);
                return Received.rankMajor(tokens, counts, ids, weights);
            });
            onFailure.transfer();
            return received;
        }
    }

    @Override
    public Tensor allocateExpertOutput() {
        return allocateRows("allocateExpertOutput");
    }

    private Tensor allocateRows(String call) {
        checkOpen(call);
        Team team = group.team();
        EpConfig config = geometry.config();
        return team.allocate(config.dtype(), geometry.groups(team.rank()), geometry.groupRows(), config.hidden());
    }

    @Override
    public void route(Tensor ids, Tensor weights, Stream stream) {
        begin("route", stream);
        if (pending != null) {
            throw check.wrongState("would replace the routing of a pending " + pending + "; call complete first");
        }
        int tokens = check.routing(ids, weights);
        // Only here, between steps: throwing from inside one would leave the peers waiting.
        group.checkErrors();

        kernels.route(ids, weights);
        batch = tokens;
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
        unwrittenOutputs.add(received.tokens());
        unwrittenOutputs.add(countsOf(received));
        if (!geometry.isExpertMajor()) {
            unwrittenOutputs.add(received.ids());
            unwrittenOutputs.add(received.weights());
        }
    }

    private void dispatch(String call, Tensor tokens, Received received, boolean split, Stream stream) {
        begin(call, stream);
        lane.checkFree(call);
        if (batch < 0) {
            throw check.wrongState("has no routing; call route first");
        }
        check.batch("tokens", tokens, batch);
        check.received(received);
        check.disjoint("tokens", tokens, "received tokens", received.tokens());
        checkStillOpen("the ids and weights given to route", unreadRouting);

        if (geometry.isExpertMajor()) {
            kernels.receiveInto(received.tokens(), countsOf(received), null, null);
        } else {
            kernels.receiveInto(received.tokens(), countsOf(received), received.ids(), received.weights());
        }
        kernels.dispatch(tokens, split, stream);
        dispatched = true;
        unreadRouting.clear();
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
        unwrittenOutputs.add(output);
    }

    private void combine(String call, Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        begin(call, stream);
        lane.checkFree(call);
        if (!dispatched) {
            throw check.wrongState("has nothing to bring home; call dispatch after route");
        }
        check.expertRows("expertOutput", expertOutput);
        check.batch("output", output, batch);
        check.disjoint("expertOutput", expertOutput, "output", output);

        kernels.combine(expertOutput, output, split, stream);
    }

    @Override
    public void complete(Stream stream) {
        begin("complete", stream);
        if (pending == null) {
            throw check.wrongState("has nothing pending; it follows sendDispatch or sendCombine on the same handle");
        }
        checkStillOpen("the output given to the send", unwrittenOutputs);

        kernels.complete(pending, stream);
        setPending(null);
    }

    private void setPending(@Nullable Operation operation) {
        pending = operation;
        lane.setPending(operation);
        unwrittenOutputs.clear();
    }

    private void checkStillOpen(String name, List<Tensor> tensors) {
        for (int i = 0; i < tensors.size(); i++) {
            check.open(name, tensors.get(i));
        }
    }

    private void begin(String call, Stream stream) {
        checkOpen(call);
        check.begin(call, stream);
    }

    private void checkOpen(String call) {
        group.checkHealthy(call);
        if (closed) {
            throw new IllegalStateException("rank " + group.team().rank() + ": " + call + " needs an open handle");
        }
    }

    @Override
    public void close() {
        closed = true;
        if (pending != null) {
            lane.abandon();
        }
        cleanup.close();
    }
}
