package dev.shunt.ep.internal;

import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Trace;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Census;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.KeptRoutes;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowFormat;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** What the handles of both algorithms share. Each call validates, launches, and only then changes any state. */
public abstract sealed class Handle implements EpHandle permits LowLatencyHandle, HighThroughputHandle {
    /**
     * What a handle is made of, apart from its kernels.
     *
     * @param memory the caller's, if it gave any
     */
    record Parts(
            Group group,
            Lane lane,
            Binding binding,
            @Nullable Tensor memory,
            Cleanup cleanup) {}

    final Geometry geometry;
    final Team team;
    final CallChecker check;
    final Shipping shipping;

    private final Parts parts;
    private final @Nullable Census census;
    private Trace.Span span = Trace.operation();
    private int batch = -1;
    private boolean closed;
    private int readmissions;
    private @Nullable Operation pending;

    // Tensors that complete will touch, kept to see that they are still open then.
    private final List<Tensor> unfinished = new ArrayList<>(6);

    Handle(Parts parts, KeptRoutes routes) {
        this.parts = parts;
        readmissions = parts.group.readmissions();
        geometry = parts.binding.geometry();
        team = parts.group.team();
        check = new CallChecker(team, geometry);
        shipping = new Shipping(check, geometry);
        census = parts.group.newCensus(parts.binding, routes);
    }

    public final Geometry geometry() {
        return geometry;
    }

    /** How the rows of the last dispatch, or combine, moved. */
    public abstract RowPath pathOf(Operation operation);

    /** Enqueues the rest of a split operation. */
    abstract void finish(Operation operation, Stream stream);

    /** Checks the shape of what is received, and launches a dispatch of {@link #shipping}'s tensors. */
    abstract void dispatch(Received received, boolean split, Stream stream);

    /** Names the tensors of a split dispatch that {@link #complete} will touch, apart from the received rows. */
    abstract void awaitsComplete(Received received, Tensor tokens, @Nullable Tensor scales);

    /** Takes routing that has been checked. */
    abstract void reroute(Tensor ids, Tensor weights, Stream stream);

    @Override
    public final void route(Tensor ids, Tensor weights, Stream stream) {
        begin("route", stream);
        if (pending != null) {
            throw check.wrongState("would replace the routing of a pending " + pending + "; call complete first");
        }
        if (geometry.isHighThroughput()) {
            parts.lane.checkFree("route");
        }
        int tokens = check.routing(ids, weights);
        // Only here, between steps: throwing from inside one would leave the peers waiting.
        parts.group.checkErrors();
        reroute(ids, weights, stream);
        batch = tokens;
        end();
    }

    @Override
    public final void dispatch(Tensor tokens, Received received, Stream stream) {
        shipping.load(tokens, null, received, beginMove("dispatch", stream));
        dispatch(received, false, stream);
        endMove(Operation.DISPATCH, false, stream);
    }

    @Override
    public final void dispatch(Quantized tokens, Received received, Stream stream) {
        shipping.load(tokens.payload(), tokens, received, beginMove("dispatch", stream));
        dispatch(received, false, stream);
        endMove(Operation.DISPATCH, false, stream);
    }

    @Override
    public final void sendDispatch(Tensor tokens, Received received, Stream stream) {
        sendDispatch(tokens, null, received, stream);
    }

    @Override
    public final void sendDispatch(Quantized tokens, Received received, Stream stream) {
        sendDispatch(tokens.payload(), tokens, received, stream);
    }

    private void sendDispatch(Tensor tokens, @Nullable Quantized forwarded, Received received, Stream stream) {
        shipping.load(tokens, forwarded, received, beginMove("sendDispatch", stream));
        dispatch(received, true, stream);
        endMove(Operation.DISPATCH, true, stream);
        awaitsComplete(received.tokens());
        awaitsComplete(received.hasScales() ? received.quantized().scales() : null);
        awaitsComplete(received, tokens, forwarded == null ? null : forwarded.scales());
    }

    @Override
    public final void complete(Stream stream) {
        begin("complete", stream);
        if (pending == null) {
            throw check.wrongState("has nothing pending; it follows sendDispatch or sendCombine on the same handle");
        }
        check.open("the tensors given to the send", unfinished);
        finish(pending, stream);
        endMove(pending, false, stream);
    }

    /** Opens a call that moves rows, and returns the number of tokens that were routed. */
    final int beginMove(String call, Stream stream) {
        begin(call, stream);
        parts.lane.checkFree(call);
        return routedBatch();
    }

    final int routedBatch() {
        if (batch < 0) {
            throw check.wrongState("has no routing; call route first");
        }
        return batch;
    }

    /** Closes a call that has launched an operation, or if it is {@code split} only the operation's send. */
    final void endMove(Operation operation, boolean split, Stream stream) {
        pending = split ? operation : null;
        parts.lane.setPending(pending);
        unfinished.clear();
        if (census != null && !split) {
            census.enqueue(operation, batch, stream);
        }
        end();
    }

    private void end() {
        span.end(check.call(), team.rank(), batch);
    }

    /** Names a tensor that {@link #complete} will touch. */
    final void awaitsComplete(@Nullable Tensor tensor) {
        if (tensor != null) {
            unfinished.add(tensor);
        }
    }

    /** Collective: tokens in a window, any scales, and what {@code withLabels} allocates beside them. */
    final Received allocateReceived(
            long[] rows, ScaleLayout scaleLayout, BiFunction<Tensor, Cleanup, Received> withLabels) {
        checkOpen("allocateReceived");
        RowFormat format = shipping.format();
        try (Cleanup onFailure = new Cleanup()) {
            Tensor tokens =
                    onFailure.add(team.allocate(format.outputType(), shapeOf(rows, format.length())), Tensor::close);
            Received received = team.collectives().together("allocateReceived", () -> {
                Received plain = withLabels.apply(tokens, onFailure);
                long[] shape = scaleLayout.shapeFor(format.scaleType(), shapeOf(rows, format.scales()));
                return format.isScaled()
                        ? plain.withScales(allocate(onFailure, format.scaleType(), shape), scaleLayout)
                        : plain;
            });
            onFailure.transfer();
            return received;
        }
    }

    final Tensor allocateExpertRows(long... rows) {
        checkOpen("allocateExpertOutput");
        return team.allocate(
                geometry.config().dtype(), shapeOf(rows, geometry.config().hidden()));
    }

    private static long[] shapeOf(long[] rows, int length) {
        return LongStream.concat(Arrays.stream(rows), LongStream.of(length)).toArray();
    }

    final Tensor allocate(Cleanup owner, DType dtype, long... shape) {
        return owner.add(team.device().allocate(dtype, shape), Tensor::close);
    }

    final void begin(String call, Stream stream) {
        span = Trace.operation();
        checkOpen(call);
        check.begin(call, stream);
        forgetStepIfReadmitted();
        if (parts.memory != null) {
            check.open("the memory given to newHandle", parts.memory);
        }
    }

    private void forgetStepIfReadmitted() {
        if (readmissions != parts.group.readmissions()) {
            readmissions = parts.group.readmissions();
            batch = -1;
            pending = null;
        }
    }

    final void checkOpen(String call) {
        parts.group.checkHealthy(call);
        if (closed) {
            throw new IllegalStateException("rank " + team.rank() + ": " + call + " needs an open handle");
        }
    }

    @Override
    public final void close() {
        forgetStepIfReadmitted();
        if (pending != null && !closed) {
            parts.lane.abandon();
        }
        closed = true;
        parts.cleanup.close();
    }
}
