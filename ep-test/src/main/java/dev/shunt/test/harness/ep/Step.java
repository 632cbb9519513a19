package dev.shunt.test.harness.ep;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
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
    private final GroupFixture fixture;
    private final EpHandle handle;
    private final Geometry geometry;
    private final Usage usage;
    private final Reference reference;
    private final SlotNames slots;
    private final Encoder encoder;
    private final GuardedTensor ids;
    private final GuardedTensor weights;
    private final GuardedRows tokens;
    private final Sums sums;
    // For the backward pass, which has no epilogue.
    private final Sums plainSums;
    private final ExpertSide side;
    private List<Token> own = List.of();
    // As the caller routes it, and with the slots that it goes to.
    private Batch given = new Batch(List.of());
    private Batch loaded = new Batch(List.of());

    Step(GroupFixture fixture, EpHandle handle, Usage usage, DispatchInputs inputs) {
        this.fixture = fixture;
        this.handle = handle;
        this.usage = usage;
        geometry = ((AbstractHandle) handle).geometry();
        EpConfig config = fixture.shapeOf(geometry.handle());
        int maxTokens = geometry.maxTokens();
        slots = new SlotNames(
                (AbstractHandle) handle,
                CommunicatorImpl.of(fixture.communicator()).topology());
        reference = fixture.referenceFor(geometry.handle());
        encoder = new Encoder(
                reference,
                inputs,
                config.topK(),
                usage.idType(),
                slot -> slots.receivedId(fixture.communicator().rank(), slot));
        ids = fixture.allocate("ids", usage, usage.idType(), maxTokens, config.topK());
        weights = fixture.allocate("weights", usage, DType.FP32, maxTokens, config.topK());
        tokens = GuardedRows.toSend(fixture.sharedAllocator(usage, usage.tokensInWindow()), inputs, usage, maxTokens);
        sums = new Sums(fixture, usage, encoder, config.dtype(), maxTokens);
        Usage plain = usage.with(usage.extras().withEpilogue(false, 0));
        plainSums = plain.equals(usage) ? sums : new Sums(fixture, plain, encoder, config.dtype(), maxTokens);
        side = geometry.isHighThroughput()
                ? new PackedRows(fixture, usage, encoder, (AbstractHandle) handle)
                : new GroupedRows(fixture, usage, encoder, (AbstractHandle) handle);
    }

    /** Collective: other buffers for the same handle. */
    public Step sibling(Usage other) {
        return new Step(fixture, handle, other, encoder.inputs());
    }

    /** Loads a batch, runs a whole step on the fixture's stream, and checks it. */
    public void run(Batch batch) {
        load(batch);
        enqueue(fixture.stream());
        check();
    }

    /** Runs and checks other tokens on the routing of {@code batch}, which the handle has kept. */
    public void runOnKeptRouting(Batch batch) {
        load(batch.map(Token::withOtherRows));
        scribbleOn(ids());
        scribbleOn(weights());
        move(fixture.stream());
        check();
    }

    /**
     * Low latency, with plain rows: runs and checks the loaded batch, with the experts' output put over the received
     * rows. It touches no other row, so that it suits a workspace.
     */
    public void runInPlace() {
        route(fixture.stream());
        dispatch(fixture.stream());
        checkErrors();
        ((GroupedRows) side).replaceRowsWithOutput();
        usage.split().combine(handle, received().tokens(), output(), fixture.stream());
        checkErrors();
        checkCombine();
    }

    /** High throughput: runs and checks a backward pass on the routing of {@code batch}, which the handle has kept. */
    public void runBackward(Batch batch) {
        // These gradients are not quantized, so they may need other buffers.
        Step step = encoder.inputs().scales() == 0
                ? this
                : new Step(fixture, handle, usage, DispatchInputs.plain(fixture.shapeOf(geometry.handle())));
        step.load(batch.map(Token::withOtherRows));
        Backward backward = step.backward();
        backward.enqueue(fixture.stream());
        backward.check();
    }

    /** The same, for a backward dispatch whose payload is quantized or forwarded. */
    public void runScaledBackward(Batch batch) {
        load(batch.map(Token::withOtherRows));
        if (encoder.inputs().forwarded()) {
            usage.split().dispatchBackward(handle, quantizedTokens(), received().quantized(), fixture.stream());
        } else {
            usage.split().dispatchBackward(handle, tokens(), received().quantized(), fixture.stream());
        }
        checkErrors();
        ((PackedRows) side).checkRowsAlone();
    }

    /** High throughput: for the loaded batch. */
    public Backward backward() {
        return new Backward(fixture, this, (PackedRows) side, encoder, own);
    }

    /** Poisons every buffer, and writes the inputs. Blocks until that is done; with a workspace, on every rank. */
    public void load(Batch batch) {
        whilePeersKeepOut(() -> {
            loadRouting(batch);
            tokens.write(own, encoder.inputs().dispatchPayload()::sent);
            side.writeExpertOutput();
        });
    }

    /** For timing: the batch's routing, with noise for its rows. It is much faster, and not to be checked. */
    public void loadNoise(Batch batch) {
        whilePeersKeepOut(() -> {
            loadRouting(batch);
            tokens.both().forEach(tensor -> Noise.FINITE.fill(tensor.tensor(), fixture.stream()));
            Noise.FINITE.fill(expertOutput(), fixture.stream());
        });
    }

    // Between steps, a workspace and the experts' output are the peers'.
    private void whilePeersKeepOut(Runnable writes) {
        meetIfWorkspace();
        writes.run();
        fixture.stream().synchronize();
        meetIfWorkspace();
    }

    private void meetIfWorkspace() {
        if (geometry.handle().workspace()) {
            fixture.stream().synchronize();
            fixture.communicator().barrier();
        }
    }

    private void loadRouting(Batch batch) {
        given = usage.extras().weights().includesRoute() ? batch : batch.map(Token::withUnitWeights);
        loaded = slots.resolve(given, Set.of());
        own = loaded.of(fixture.communicator().rank());
        List.of(ids, weights).forEach(GuardedTensor::poison);
        sums.load(own);
        if (plainSums != sums) {
            plainSums.load(own);
        }
        tokens.both().forEach(GuardedTensor::poison);
        ids.write(
                0,
                encoder.ids(given.of(fixture.communicator().rank()).stream()
                        .map(Token::ids)
                        .toList()));
        weights.write(0, encoder.weights(own.stream().map(Token::weights).toList()));
        side.load(loaded);
    }

    /** With masking: expects none of the loaded batch's tokens from these ranks. Blocks until that is done. */
    public void leaveOut(Set<Integer> masked) {
        loaded = slots.resolve(given, masked);
        own = loaded.of(fixture.communicator().rank());
        sums.load(own);
        plainSums.load(own);
        if (side instanceof GroupedRows rows) {
            rows.expect(loaded.without(masked));
        } else {
            side.load(loaded.without(masked));
        }
        side.writeExpertOutput();
        fixture.stream().synchronize();
    }

    /** Runs and checks a step in which these ranks are masked throughout. */
    public void runWithout(Batch batch, Set<Integer> masked) {
        load(batch);
        leaveOut(masked);
        enqueue(fixture.stream());
        checkErrors();
        Expect.equal(
                fixture.maskedRanks(), masked, "rank " + fixture.communicator().rank() + ": the masked ranks");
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
        if (usage.extras().weights().includesRoute()) {
            handle.route(ids(), weights(), stream);
        } else {
            handle.route(ids(), stream);
        }
        if (usage.exact()) {
            Expect.equal(
                    handle.receivedRows(stream),
                    side.rows(),
                    "rank " + fixture.communicator().rank() + ": receivedRows");
        }
    }

    public void dispatch(Stream stream) {
        if (encoder.inputs().forwarded()) {
            usage.split().dispatch(handle, quantizedTokens(), received(), stream);
        } else {
            usage.split().dispatch(handle, tokens(), received(), stream);
        }
    }

    public void combine(Stream stream) {
        usage.split().combine(handle, sums.inputWith(expertOutput()), output(), stream);
    }

    /** Waits for the fixture's stream, and checks errors and all results. */
    public void check() {
        checkErrors();
        checkDispatch();
        checkCombine();
    }

    public void checkErrors() {
        fixture.stream().synchronize();
        fixture.group().checkErrors();
    }

    public void checkDispatch() {
        side.checkDispatch();
        List.of(ids, weights).forEach(GuardedTensor::expectGuardsIntact);
        tokens.both().forEach(GuardedTensor::expectGuardsIntact);
        fixture.checkHandleMemory();
    }

    /** Low latency: the rows alone, without their counts. */
    public void checkReceivedRows() {
        ((GroupedRows) side).checkRows();
    }

    public void checkCombine() {
        checkOutput(sums.orderFrom(side.sumOrder()), UnaryOperator.identity());
    }

    /** Expects no rounding for each node, even with high throughput. */
    public void checkCombineSummedAtSource() {
        SumOrder usual = side.sumOrder();
        checkPlainOutput(new SumOrder(
                Collections.nCopies(reference.ranks(), 0), usual.weights(), usual.dropped(), usual.compression()));
    }

    /** Enqueues the poisoning of the received rows and the output, for something else to fill them. */
    public void poisonResults() {
        List.of(received().tokens(), sums.wholeOutput()).forEach(tensor -> ((BackendStream) fixture.stream())
                .fill(tensor.address(), tensor.bytes(), GuardedTensor.POISON));
    }

    /** Expects the experts of these ranks to have added nothing. */
    public void checkCombineWithout(Set<Integer> masked) {
        List<Integer> ranks = reference.rankOfExpert();
        checkOutput(
                sums.orderFrom(side.sumOrder()),
                token -> token.withoutExperts(
                        id -> id >= 0 && id < ranks.size() && masked.contains(ranks.get((int) id))));
    }

    /** High throughput with masking: expects what a step leaves that was given up. */
    public void checkVoid() {
        sums.check(side.sumOrder(), token -> token.withoutExperts(id -> true));
        Expect.equal(fixture.readIntegers(handle.counts().total()), List.of(0), "the total");
    }

    Tensor plainOutput() {
        return plainSums.output();
    }

    void checkPlainOutput(SumOrder sumOrder) {
        plainSums.check(sumOrder, UnaryOperator.identity());
        side.expertOutput().expectGuardsIntact();
    }

    private void checkOutput(SumOrder sumOrder, UnaryOperator<Token> counted) {
        sums.check(sumOrder, counted);
        side.expertOutput().expectGuardsIntact();
    }

    /** Part of a collective: what this rank's tokens of a batch put on links. */
    public LinkTraffic trafficOf(Batch batch) {
        CommunicatorImpl comm = CommunicatorImpl.of(fixture.communicator());
        long[][] chosen = batch.of(comm.rank()).stream().map(Token::ids).toArray(long[][]::new);
        boolean twoSided =
                comm.topology().multiNode() && !comm.network("counting bytes").isOneSided();
        int mostTokens = batch.byRank().stream().mapToInt(List::size).max().orElseThrow();
        int[][] routes = LinkTraffic.routesOf(geometry, chosen, slots.routesOf(comm.rank(), Set.of()));
        return geometry.isHighThroughput()
                ? new HighThroughputTraffic(
                        geometry, comm.rank(), comm.topology().oneDevice(), twoSided, routes, mostTokens)
                : new LowLatencyTraffic(geometry, comm.rank(), twoSided, routes);
    }

    /** Enqueues the overwriting of one of this step's inputs, as a caller that reuses it would. */
    public void scribbleOn(Tensor input) {
        ((BackendStream) fixture.stream()).fill(input.address(), input.bytes(), (byte) 0x3c);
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
        return sums.output();
    }
}
