package dev.shunt.test.harness.ep;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.quant.Quantized;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.check.Noise;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.SumOrder;
import dev.shunt.test.reference.Token;
import dev.shunt.test.traffic.HighThroughputTraffic;
import dev.shunt.test.traffic.LinkTraffic;
import dev.shunt.test.traffic.LowLatencyTraffic;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.function.UnaryOperator;

/**
 * A handle with guarded buffers: load a batch, enqueue the calls, and check every byte against the reference. The
 * experts' output is loaded in advance, so that dispatch and combine are each judged alone.
 */
public final class Step {
    private final GroupFixture rig;
    private final EpHandle handle;
    private final Geometry geometry;
    private final Usage usage;
    private final Reference reference;
    private final Encoder encoder;
    private final GuardedTensor ids;
    private final GuardedTensor weights;
    private final GuardedRows tokens;
    private final GuardedTensor output;
    private final ExpertSide side;
    private List<Token> own = List.of();
    private Batch loaded = new Batch(List.of());

    Step(GroupFixture rig, EpHandle handle, Usage usage, DispatchInputs shipment) {
        this.rig = rig;
        this.handle = handle;
        this.usage = usage;
        geometry = ((AbstractHandle) handle).geometry();
        EpConfig config = geometry.config();
        int maxTokens = geometry.maxTokens();
        reference = rig.referenceFor(geometry.layout());
        encoder =
                new Encoder(reference, shipment, config.topK(), usage.idType(), config.expertIds() == ExpertIds.GLOBAL);
        ids = rig.allocate("ids", usage, usage.idType(), maxTokens, config.topK());
        weights = rig.allocate("weights", usage, DType.FP32, maxTokens, config.topK());
        tokens = GuardedRows.toSend(
                rig.sharedAllocator(usage, usage.tokensInWindow()), shipment, usage.scaleLayout(), maxTokens);
        output = rig.allocate("output", usage, config.dtype(), maxTokens, config.hidden());
        side = geometry.isHighThroughput()
                ? new PackedRows(rig, usage, encoder, (AbstractHandle) handle)
                : new GroupedRows(rig, usage, encoder, (AbstractHandle) handle);
    }

    /** Collective: other buffers for the same handle. */
    public Step sibling(Usage other) {
        return new Step(rig, handle, other, encoder.shipment());
    }

    /** Loads a batch, runs a whole step on the rig's stream, and checks it. */
    public void run(Batch batch) {
        load(batch);
        enqueue(rig.stream());
        check();
    }

    /** Runs and checks other tokens on the routing of {@code batch}, which the handle has kept. */
    public void runOnKeptRouting(Batch batch) {
        load(batch.map(Token::withOtherRows));
        scribbleOn(ids());
        scribbleOn(weights());
        move(rig.stream());
        check();
    }

    /**
     * Low latency, with plain rows: runs and checks the loaded batch, with the experts' output put over the received
     * rows. It touches no other row, so that it suits a workspace.
     */
    public void runInPlace() {
        route(rig.stream());
        dispatch(rig.stream());
        checkErrors();
        ((GroupedRows) side).replaceRowsWithOutput();
        usage.split().combine(handle, received().tokens(), output(), rig.stream());
        checkErrors();
        checkCombine();
    }

    /** High throughput: runs and checks a backward pass on the routing of {@code batch}, which the handle has kept. */
    public void runBackward(Batch batch) {
        // Gradients are never quantized, so they may need other buffers.
        Step step = encoder.shipment().scales() == 0
                ? this
                : new Step(rig, handle, usage, DispatchInputs.plain(geometry.config()));
        step.load(batch.map(Token::withOtherRows));
        Backward backward = step.backward();
        backward.enqueue(rig.stream());
        backward.check();
    }

    /** High throughput: for the loaded batch. */
    public Backward backward() {
        return new Backward(rig, this, (PackedRows) side, encoder, own);
    }

    /** Poisons every buffer, and writes the inputs. Blocks until that is done; with a workspace, on every rank. */
    public void load(Batch batch) {
        whilePeersKeepOut(() -> {
            loadRouting(batch);
            tokens.write(own, encoder.shipment().freight()::sent);
            side.writeExpertOutput();
        });
    }

    /** For timing: the batch's routing, with noise for its rows. It is much faster, and not to be checked. */
    public void loadNoise(Batch batch) {
        whilePeersKeepOut(() -> {
            loadRouting(batch);
            tokens.both().forEach(tensor -> Noise.FINITE.fill(tensor.tensor(), rig.stream()));
            Noise.FINITE.fill(expertOutput(), rig.stream());
        });
    }

    // Between steps, a workspace and the experts' output are the peers'.
    private void whilePeersKeepOut(Runnable writes) {
        meetIfWorkspace();
        writes.run();
        rig.stream().synchronize();
        meetIfWorkspace();
    }

    private void meetIfWorkspace() {
        if (geometry.handle().workspace()) {
            rig.stream().synchronize();
            rig.communicator().barrier();
        }
    }

    private void loadRouting(Batch batch) {
        loaded = batch;
        own = batch.of(rig.communicator().rank());
        List.of(ids, weights, output).forEach(GuardedTensor::poison);
        tokens.both().forEach(GuardedTensor::poison);
        ids.write(0, encoder.ids(own.stream().map(Token::ids).toList()));
        weights.write(0, encoder.weights(own.stream().map(Token::weights).toList()));
        side.load(batch);
    }

    /** With masking: expects none of the loaded batch's tokens from these ranks. Blocks until that is done. */
    public void leaveOut(Set<Integer> masked) {
        ((GroupedRows) side).expect(loaded.without(masked));
        side.writeExpertOutput();
        rig.stream().synchronize();
    }

    /** Runs and checks a step in which these ranks are masked throughout. */
    public void runWithout(Batch batch, Set<Integer> masked) {
        load(batch);
        leaveOut(masked);
        enqueue(rig.stream());
        checkErrors();
        Expect.equal(rig.maskedRanks(), masked, "rank " + rig.communicator().rank() + ": the masked ranks");
        checkDispatch();
        checkCombineWithout(masked);
    }

    public void enqueue(Stream stream) {
        route(stream);
        move(stream);
    }

    /** Dispatch and combine. */
    public void move(Stream stream) {
        dispatch(stream);
        combine(stream);
    }

    public void route(Stream stream) {
        handle.route(ids(), weights(), stream);
        if (usage.exact()) {
            Expect.equal(
                    handle.receivedRows(stream),
                    side.rows(),
                    "rank " + rig.communicator().rank() + ": receivedRows");
        }
    }

    public void dispatch(Stream stream) {
        if (encoder.shipment().forwarded()) {
            usage.split().dispatch(handle, quantizedTokens(), received(), stream);
        } else {
            usage.split().dispatch(handle, tokens(), received(), stream);
        }
    }

    public void combine(Stream stream) {
        usage.split().combine(handle, expertOutput(), output(), stream);
    }

    /** Waits for the rig's stream, and checks errors and all results. */
    public void check() {
        checkErrors();
        checkDispatch();
        checkCombine();
    }

    public void checkErrors() {
        rig.stream().synchronize();
        rig.group().checkErrors();
    }

    public void checkDispatch() {
        side.checkDispatch();
        List.of(ids, weights).forEach(GuardedTensor::expectGuardsIntact);
        tokens.both().forEach(GuardedTensor::expectGuardsIntact);
        rig.checkHandleMemory();
    }

    /** Low latency: the rows alone, without their counts. */
    public void checkReceivedRows() {
        ((GroupedRows) side).checkRows();
    }

    public void checkCombine() {
        checkOutput(side.summing());
    }

    /** Expects no rounding for each node, even with high throughput. */
    public void checkCombineSummedAtHome() {
        SumOrder usual = side.summing();
        checkOutput(new SumOrder(
                Collections.nCopies(reference.ranks(), 0), usual.weighted(), usual.dropped(), usual.compression()));
    }

    /** Enqueues the poisoning of the received rows and the output, for something else to fill them. */
    public void poisonResults() {
        List.of(received().tokens(), output.tensor()).forEach(tensor -> ((BackendStream) rig.stream())
                .fill(tensor.address(), tensor.bytes(), GuardedTensor.POISON));
    }

    /** Expects the experts of these ranks to have added nothing. */
    public void checkCombineWithout(Set<Integer> masked) {
        List<Integer> ranks = reference.rankOfExpert();
        checkOutput(
                side.summing(),
                token -> token.withoutExperts(
                        id -> id >= 0 && id < ranks.size() && masked.contains(ranks.get((int) id))));
    }

    void checkOutput(SumOrder summing) {
        checkOutput(summing, UnaryOperator.identity());
    }

    private void checkOutput(SumOrder summing, UnaryOperator<Token> counted) {
        output.expectRows(0, own.size(), geometry.maxTokens(), token -> reference
                .element()
                .bytesOf(reference.combine(counted.apply(own.get(token)), summing)));
        List.of(side.expertOutput(), output).forEach(GuardedTensor::expectGuardsIntact);
    }

    /** Part of a collective: what this rank's tokens of a batch put on links. */
    public LinkTraffic trafficOf(Batch batch) {
        CommunicatorImpl team = CommunicatorImpl.of(rig.communicator());
        long[][] chosen = batch.of(team.rank()).stream().map(Token::ids).toArray(long[][]::new);
        boolean twoSided = team.topology().anyFar() && !(team.network("counting bytes") instanceof ProxyNetwork);
        int mostTokens = batch.byRank().stream().mapToInt(List::size).max().orElseThrow();
        return geometry.isHighThroughput()
                ? new HighThroughputTraffic(
                        geometry, team.rank(), team.topology().oneDevice(), twoSided, chosen, mostTokens)
                : new LowLatencyTraffic(geometry, team.rank(), twoSided, chosen);
    }

    /** Enqueues the overwriting of one of this step's inputs, as a caller that reuses it would. */
    public void scribbleOn(Tensor input) {
        ((BackendStream) rig.stream()).fill(input.address(), input.bytes(), (byte) 0x3c);
    }

    /** The rows that this rank receives from the loaded batch. */
    public long receivedRows() {
        return side.rows();
    }

    public Usage usage() {
        return usage;
    }

    public EpHandle handle() {
        return handle;
    }

    public Tensor ids() {
        return ids.tensor().slice(0, own.size());
    }

    public Tensor weights() {
        return weights.tensor().slice(0, own.size());
    }

    public Tensor tokens() {
        return tokens.rows().slice(0, own.size());
    }

    /** On a handle that forwards scales. */
    public Quantized quantizedTokens() {
        return tokens.first(own.size());
    }

    public Received received() {
        return side.received();
    }

    public Tensor expertOutput() {
        return side.expertOutput().tensor();
    }

    public Tensor output() {
        return output.tensor().slice(0, own.size());
    }
}
