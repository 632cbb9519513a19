package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.StridedTensor;
import dev.shunt.device.internal.Trace;
import dev.shunt.ep.CombineInput;
import dev.shunt.ep.Counters;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CombineTensors;
import dev.shunt.ep.kernels.internal.args.KeptRoutes;
import dev.shunt.ep.kernels.internal.counters.CounterBuffer;
import dev.shunt.ep.kernels.internal.counters.CountersKernel;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.internal.Require;
import dev.shunt.quant.Quantized;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What the handles of both algorithms share. Each call validates, launches, and only then changes any state. */
public abstract non-sealed class AbstractHandle implements EpHandle {
    /** What a handle is made of, apart from its kernels. */
    public record Parts(GroupState group, Lane lane, Binding binding, DenseTensor memory, Cleanup cleanup) {}

    final Geometry geometry;
    final CommunicatorImpl comm;
    final CallChecker check;
    final DispatchChecker dispatchChecker;
    final CombineChecker combineChecker;
    final RoutingState routing = new RoutingState();
    final Lifetime lifetime;
    final RowAllocator allocator;
    private final HandlePlacement placed;

    private final Parts parts;
    private final @Nullable CountersKernel countersKernel;
    private final SplitCall eagerSend = new SplitCall(this);
    private SplitCall lastSend = eagerSend;
    private Trace.Span span = Trace.operation();
    private volatile boolean closed;
    private int changes;

    AbstractHandle(Parts parts, KeptRoutes routes, long keptBatch, int mostDirectTokens) {
        this.parts = parts;
        lifetime = new Lifetime("an EpHandle", parts.memory.lifetime(), parts.cleanup::close);
        changes = parts.group.readmissions();
        geometry = parts.binding.geometry();
        comm = parts.group.comm();
        check = new CallChecker(comm, geometry);
        allocator = new RowAllocator(this, parts.group);
        placed = new HandlePlacement(parts.group, parts.binding, keptBatch);
        dispatchChecker =
                new DispatchChecker(check, geometry, comm.windows(), geometry.dispatchRows(), mostDirectTokens);
        combineChecker = new CombineChecker(check, geometry, routing);
        CounterBuffer counters = parts.group.counters();
        countersKernel = counters == null ? null : new CountersKernel(parts.binding, routes, counters);
    }

    public final Binding binding() {
        return parts.binding;
    }

    public final Geometry geometry() {
        return geometry;
    }

    /** How the rows of the last dispatch, or combine, moved. */
    public abstract RowPath pathOf(Operation operation);

    /** Follows a send. */
    abstract void save(SplitCall send);

    /** Enqueues the rest of a split operation. */
    abstract void finish(SplitCall send, Stream stream);

    /** Checks the shape of what is received, and launches a dispatch of {@link #dispatchChecker}'s tensors. */
    abstract void dispatch(Received received, boolean split, Stream stream);

    /**
     * Checks the shape of the experts' output, and returns the B that a combine must have, as far as the host knows.
     */
    abstract int checkExpertOutput(Tensor expertOutput);

    /** Launches a combine whose tensors have been checked. */
    abstract void combine(CombineTensors tensors, boolean split, Stream stream);

    /** Takes routing that has been checked, and notes it in {@link #routing}. */
    abstract void reroute(Tensor ids, @Nullable Tensor weights, Stream stream);

    @Override
    public final void route(Tensor ids, Tensor weights, Stream stream) {
        setRouting(Require.nonNull(ids, "ids"), Require.nonNull(weights, "weights"), stream);
    }

    @Override
    public final void route(Tensor ids, Stream stream) {
        setRouting(Require.nonNull(ids, "ids"), null, stream);
    }

    final void setRouting(Tensor ids, @Nullable Tensor weights, Stream stream) {
        try {
            begin("route", stream);
            SplitCall send = parts.lane.pending().blocking(routing.captureId());
            if (send != null && send.handle == this) {
                throw check.wrongState(
                        "would replace the routing of a pending " + send.operation + "; call complete first");
            }
            if (geometry.isHighThroughput()) {
                parts.lane.checkFree("route", routing.captureId());
            }
            int batch = check.routing(ids, weights);
            // Only here, between steps: throwing from inside one would leave the peers waiting.
            parts.group.checkErrors();
            reroute(ids, weights, stream);
            span.end(check.call(), comm.rank(), batch);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public final void dispatch(Tensor tokens, Received received, Stream stream) {
        dispatch(tokens, null, received, false, stream);
    }

    @Override
    public final void dispatch(Quantized tokens, Received received, Stream stream) {
        dispatch(Require.nonNull(tokens, "tokens").payload(), tokens, received, false, stream);
    }

    @Override
    public final void sendDispatch(Tensor tokens, Received received, Stream stream) {
        dispatch(tokens, null, received, true, stream);
    }

    @Override
    public final void sendDispatch(Quantized tokens, Received received, Stream stream) {
        dispatch(Require.nonNull(tokens, "tokens").payload(), tokens, received, true, stream);
    }

    final void dispatch(Tensor tokens, @Nullable Quantized forwarded, Received received, boolean split, Stream stream) {
        Require.nonNull(tokens, "tokens");
        Require.nonNull(received, "received");
        try {
            beginMove(split ? "sendDispatch" : "dispatch", stream);
            int batch = routing.unreadIds() == null ? batchOf(tokens, routing.batch()) : routing.batch();
            Quantized delivered = received.hasScales() ? received.quantized() : null;
            dispatchChecker.load("tokens", tokens, forwarded, batch);
            check.arrangement(received);
            dispatchChecker.receiveInto(received.tokens(), delivered);
            dispatch(received, split, stream);
            endMove(Operation.DISPATCH, batch, split, stream);
            if (split) {
                awaitsComplete(received.tokens(), delivered);
                awaitsComplete(Outputs.countsOf(received));
                awaitsComplete(Outputs.idsOf(received));
                awaitsComplete(Outputs.weightsOf(received));
                if (geometry.isHighThroughput()) {
                    awaitsComplete(tokens, forwarded);
                }
            }
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public final void combine(Tensor expertOutput, Tensor output, Stream stream) {
        combine(expertOutput, null, List.of(), output, false, stream);
    }

    @Override
    public final void combine(Tensor expertOutput, Tensor weights, Tensor output, Stream stream) {
        combine(expertOutput, Require.nonNull(weights, "weights"), List.of(), output, false, stream);
    }

    @Override
    public final void combine(CombineInput input, Tensor output, Stream stream) {
        combine(
                Require.nonNull(input, "input").expertOutput(),
                input.weights().orElse(null),
                input.addends(),
                output,
                false,
                stream);
    }

    @Override
    public final void sendCombine(Tensor expertOutput, Tensor output, Stream stream) {
        combine(expertOutput, null, List.of(), output, true, stream);
    }

    @Override
    public final void sendCombine(Tensor expertOutput, Tensor weights, Tensor output, Stream stream) {
        combine(expertOutput, Require.nonNull(weights, "weights"), List.of(), output, true, stream);
    }

    @Override
    public final void sendCombine(CombineInput input, Tensor output, Stream stream) {
        combine(
                Require.nonNull(input, "input").expertOutput(),
                input.weights().orElse(null),
                input.addends(),
                output,
                true,
                stream);
    }

    private void combine(
            Tensor expertOutput,
            @Nullable Tensor weights,
            List<Tensor> addends,
            Tensor output,
            boolean split,
            Stream stream) {
        Require.nonNull(expertOutput, "expertOutput");
        Require.nonNull(output, "output");
        try {
            beginMove(split ? "sendCombine" : "combine", stream);
            int batch = batchOf(output, checkExpertOutput(expertOutput));
            combine(combineChecker.forward(expertOutput, weights, addends, output, batch), split, stream);
            endMove(Operation.COMBINE, batch, split, stream);
            if (split) {
                awaitsComplete(output);
                awaitsComplete(geometry.isHighThroughput() || weights != null ? expertOutput : null);
                for (int i = 0; i < addends.size(); i++) {
                    awaitsComplete(addends.get(i));
                }
            }
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public final void complete(Stream stream) {
        try {
            begin("complete", stream);
            SplitCall send = parts.lane.pending().completable(routing.captureId());
            if (send == null || send.handle != this) {
                throw check.wrongState(
                        "has nothing pending; it follows sendDispatch or sendCombine on the same handle");
            }
            check.open("the tensors given to the send", send.tensors);
            finish(send, stream);
            parts.lane.pending().completed(routing.captureId());
            endMove(send.operation, send.batch, false, stream);
        } finally {
            Lifetime.endCall();
        }
    }

    /** Opens a call that moves rows. */
    final void beginMove(String call, Stream stream) {
        begin(call, stream);
        parts.lane.checkFree(call, routing.captureId());
        checkRouted();
    }

    final void checkRouted() {
        if (routing.batch() == RoutingState.NONE) {
            throw check.wrongState("has no routing; call route first");
        }
    }

    /** The B that this rank's own {@code rows} must have. If the host cannot know, the kernel checks theirs. */
    final int batchOf(Tensor rows, int known) {
        return routing.isInForeignGraph() && rows.dimensions() == 2 ? check.capacity(rows.size(0)) : known;
    }

    /** Closes a call that has launched an operation, or if it is {@code split} only the operation's send. */
    final void endMove(Operation operation, int batch, boolean split, Stream stream) {
        if (split) {
            lastSend = routing.isCapturing() ? new SplitCall(this) : eagerSend;
            lastSend.operation = operation;
            lastSend.batch = batch;
            lastSend.tensors.clear();
            save(lastSend);
            parts.lane.pending().sent(lastSend, routing.captureId());
        } else if (countersKernel != null) {
            countersKernel.enqueue(operation, batch, stream);
        }
        span.end(check.call(), comm.rank(), batch);
    }

    /** After a send: names a tensor that {@link #complete} will touch. */
    final void awaitsComplete(@Nullable Tensor tensor) {
        if (tensor != null) {
            lastSend.tensors.add(StridedTensor.extentOf(tensor));
        }
    }

    /** The same, for rows and any scales. */
    final void awaitsComplete(Tensor rows, @Nullable Quantized quantized) {
        awaitsComplete(rows);
        awaitsComplete(quantized == null ? null : quantized.scales());
    }

    public final HandlePlacement placed() {
        return placed;
    }

    @Override
    public final Placement placement() {
        return placed.current();
    }

    @Override
    public final void setPlacement(Placement next) {
        PlacementSwitch.switchOne(this, Require.nonNull(next, "next"));
    }

    /** Refuses a change of placement in the middle of a step. */
    final void checkIdle(String call) {
        checkHealthy(call);
        parts.lane.checkFree(call, BackendStream.NO_CAPTURE);
        routing.begin(BackendStream.NO_CAPTURE);
        checkBetweenSteps();
    }

    void checkBetweenSteps() {}

    @Override
    public final Counters counters(Stream stream) {
        try {
            begin("counters", stream);
            return placed.readCounters((BackendStream) stream);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public final void resetCounters(Stream stream) {
        try {
            begin("resetCounters", stream);
            placed.resetCounters((BackendStream) stream);
        } finally {
            Lifetime.endCall();
        }
    }

    /** Opens a call, which ends with {@link Lifetime#endCall}. */
    final void begin(String call, Stream stream) {
        span = Trace.operation();
        checkOpen(call);
        check.begin(call, stream);
        if (!lifetime.use()) {
            checkOpen(call);
            throw check.wrongState("needs the memory given to newHandle, which has been closed");
        }
        if (changes != parts.group.readmissions() + placed.version()) {
            changes = parts.group.readmissions() + placed.version();
            routing.forget();
        }
        routing.begin(((BackendStream) stream).captureId());
    }

    /** Throws if the group has failed, but leaves a bad id to be reported between steps. */
    public final void checkHealthy(String call) {
        try {
            checkOpen(call);
        } finally {
            Lifetime.endCall();
        }
    }

    final void checkOpen(String call) {
        parts.group.checkHealthy(call);
        if (closed) {
            throw new IllegalStateException("rank " + comm.rank() + ": " + call + " needs an open handle");
        }
    }

    @Override
    public final void close() {
        if (closed) {
            return;
        }
        closed = true;
        parts.lane.onClose(this);
        if (routing.isInForeignGraph()) {
            parts.group.handleMemory().retire(parts.memory);
        }
        lifetime.end();
    }
}
