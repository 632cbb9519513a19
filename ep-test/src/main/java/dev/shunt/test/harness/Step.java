package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.WorkQueue;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Row;
import dev.shunt.test.reference.Token;
import java.nio.ByteBuffer;
import java.util.List;

/**
 * A handle with guarded buffers: load a batch, enqueue the calls, and check every byte against the reference. The
 * experts' output is loaded in advance, so that dispatch and combine are each judged alone.
 */
public final class Step {
    private final Rig rig;
    private final EpHandle handle;
    private final HandleConfig handleConfig;
    private final Usage usage;
    private final Reference reference;
    private final Encoder encoder;
    private final int rank;
    private final GuardedTensor ids;
    private final GuardedTensor weights;
    private final GuardedTensor tokens;
    private final GuardedTensor expertOutput;
    private final GuardedTensor output;
    private final ReceivedBuffers received;
    private List<Token> own = List.of();
    private List<List<Row>> arrivals = List.of();

    Step(Rig rig, EpHandle handle, HandleConfig handleConfig, Usage usage) {
        this.rig = rig;
        this.handle = handle;
        this.handleConfig = handleConfig;
        this.usage = usage;
        EpConfig config = rig.group().config();
        int maxTokens = handleConfig.maxTokens().orElse(config.maxTokens());
        rank = rig.communicator().rank();
        reference = rig.referenceFor(handleConfig.layout());
        encoder = new Encoder(reference, config.topK(), usage.idType());
        ids = rig.allocate("ids", usage, usage.idType(), maxTokens, config.topK());
        weights = rig.allocate("weights", usage, DType.FP32, maxTokens, config.topK());
        tokens = rig.allocate("tokens", usage, config.dtype(), maxTokens, config.hidden());
        output = rig.allocate("output", usage, config.dtype(), maxTokens, config.hidden());
        received = new ReceivedBuffers(rig, usage, reference, encoder, maxTokens);
        expertOutput = rig.allocateLendable(
                "expertOutput",
                usage,
                config.dtype(),
                received.tensors().tokens().shape());
    }

    /** Collective: other buffers for the same handle. */
    public Step sibling(Usage other) {
        return new Step(rig, handle, handleConfig, other);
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
        dispatch(rig.stream());
        combine(rig.stream());
        check();
    }

    /** Poisons every buffer, and writes the inputs. Blocks until that is done. */
    public void load(Batch batch) {
        own = batch.of(rank);
        arrivals = reference.dispatch(batch, rank);
        List.of(ids, weights, tokens, expertOutput, output).forEach(GuardedTensor::poison);
        received.poison();
        ids.write(0, encoder.ids(own.stream().map(Token::ids).toList()));
        weights.write(0, encoder.weights(own.stream().map(Token::weights).toList()));
        tokens.write(0, encoder.rows(own, token -> token.row(reference.element(), reference.hidden())));
        for (int group = 0; group < arrivals.size(); group++) {
            ByteBuffer rows = encoder.rows(arrivals.get(group), row -> row.token()
                    .output(row.producer(), reference.element(), reference.hidden()));
            expertOutput.write(group * (expertOutput.tensor().bytes() / arrivals.size()), rows);
        }
        rig.stream().synchronize();
    }

    public void enqueue(Stream stream) {
        route(stream);
        dispatch(stream);
        combine(stream);
    }

    public void route(Stream stream) {
        handle.route(ids(), weights(), stream);
    }

    public void dispatch(Stream stream) {
        usage.split().dispatch(handle, tokens(), received(), stream);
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
        received.check(arrivals);
        List.of(ids, weights, tokens).forEach(GuardedTensor::expectGuardsIntact);
    }

    public void checkCombine() {
        output.expect(0, encoder.rows(own, reference::combine), output.tensor().bytes());
        List.of(expertOutput, output).forEach(GuardedTensor::expectGuardsIntact);
    }

    /** Enqueues the overwriting of one of this step's inputs, as a caller that reuses it would. */
    public void scribbleOn(Tensor input) {
        ((WorkQueue) rig.stream()).fill(input.address(), input.bytes(), (byte) 0x3c);
    }

    /** The rows that this rank receives from the loaded batch. */
    public long receivedRows() {
        return arrivals.stream().mapToLong(List::size).sum();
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
        return tokens.tensor().slice(0, own.size());
    }

    public Received received() {
        return received.tensors();
    }

    public Tensor expertOutput() {
        return expertOutput.tensor();
    }

    public Tensor output() {
        return output.tensor().slice(0, own.size());
    }
}
