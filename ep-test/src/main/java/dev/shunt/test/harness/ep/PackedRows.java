package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Packed;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Choice;
import dev.shunt.test.reference.Reference.Row;
import dev.shunt.test.reference.SumOrder;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.IntStream;

/** High throughput's side of the experts: one run of rows, sized for the capacity or exactly for each batch. */
final class PackedRows implements ExpertSide {
    private final GroupFixture fixture;
    private final Usage usage;
    private final Encoder encoder;
    private final Reference reference;
    private final AbstractHandle handle;
    private final HandleConfig config;
    private final int rank;
    private Buffers buffers;
    private Packed packed = Packed.of(List.of(), 1, 0);
    private Set<Row> dropped = Set.of();
    private List<Integer> tokensBySource = List.of();

    private record Buffers(
            GuardedRows tokens,
            GuardedTensor expertOutput,
            GuardedTensor ids,
            GuardedTensor weights,
            Received received) {
        List<GuardedTensor> all() {
            List<GuardedTensor> all = new ArrayList<>(tokens.both());
            all.addAll(List.of(expertOutput, ids, weights));
            return all;
        }
    }

    PackedRows(GroupFixture fixture, Usage usage, Encoder encoder, AbstractHandle handle) {
        this.fixture = fixture;
        this.usage = usage;
        this.encoder = encoder;
        this.handle = handle;
        reference = encoder.reference();
        config = handle.geometry().handle();
        rank = fixture.communicator().rank();
        buffers = allocate(usage.exact() ? 0 : handle.geometry().capacity(rank));
    }

    private Buffers allocate(long rows) {
        EpConfig group = fixture.shapeOf(config);
        boolean inWindow = usage.expertsInWindow();
        GuardedRows tokens = GuardedRows.toReceive(
                fixture.sharedAllocator(usage, usage.receivedInWindow()),
                fixture.sharedAllocator(usage, inWindow),
                encoder.inputs(),
                usage,
                rows);
        GuardedTensor output =
                fixture.allocateShared("expertOutput", usage, inWindow, group.dtype(), rows, group.hidden());
        boolean expertMajor = reference.expertMajor();
        long[] entries = expertMajor ? new long[] {rows} : new long[] {rows, group.topK()};
        GuardedTensor ids = fixture.allocate("received ids", usage, usage.idType(), entries);
        GuardedTensor weights = fixture.allocate("received weights", usage, DType.FP32, entries);
        Received received = Received.of(config.layout(), tokens.rows());
        received = usage.extras().wants(expertMajor ? Extras.Output.ROW_EXPERTS : Extras.Output.IDS)
                ? received.withIds(ids.tensor())
                : received;
        received = usage.extras().wants(Extras.Output.WEIGHTS) ? received.withWeights(weights.tensor()) : received;
        return new Buffers(tokens, output, ids, weights, tokens.withScales(received));
    }

    /** Collective, if the rows are allocated exactly. */
    @Override
    public void load(Batch batch) {
        packed = pack(batch, rank);
        dropped = new HashSet<>();
        tokensBySource = batch.byRank().stream()
                .map(tokens -> (int) tokens.stream()
                        .filter(token -> !reference.choicesOn(rank, token).isEmpty())
                        .count())
                .toList();
        for (int other = 0; other < reference.ranks() && config.capacity().isPresent(); other++) {
            dropped.addAll(pack(batch, other).dropped());
        }
        if (usage.exact()) {
            buffers.all().forEach(GuardedTensor::close);
            buffers = allocate(rows());
        }
        buffers.all().forEach(GuardedTensor::poison);
    }

    @Override
    public void writeExpertOutput() {
        buffers.expertOutput.writeRows(0, slots().size(), slot -> slots().get(slot)
                .map(encoder::outputFor)
                .orElseGet(this::junk));
    }

    private Packed pack(Batch batch, int receiver) {
        return Packed.of(
                reference.dispatch(batch, receiver),
                config.alignment(),
                config.capacity().orElse(Integer.MAX_VALUE));
    }

    // An expert's output for padding must not matter.
    private byte[] junk() {
        byte[] nans = new byte[reference.hidden() * reference.element().bytes()];
        Arrays.fill(nans, (byte) -1);
        return nans;
    }

    @Override
    public Received received() {
        return buffers.received;
    }

    @Override
    public GuardedTensor expertOutput() {
        return buffers.expertOutput;
    }

    @Override
    public long rows() {
        return packed.slots().size();
    }

    List<Optional<Row>> slots() {
        return packed.slots();
    }

    @Override
    public SumOrder sumOrder() {
        return new SumOrder(
                fixture.nodeOfRank(),
                SumOrder.Weights.routedIf(config.weightsInCombine()),
                dropped,
                Recipes.of(config.combineFormat()));
    }

    @Override
    public void checkDispatch() {
        checkCounts();
        checkRows();
        if (reference.expertMajor()) {
            List<float[]> weights = slots().stream()
                    .map(slot -> new float[] {
                        slot.map(row -> reference.weightOf(rank, row)).orElse(0f)
                    })
                    .toList();
            buffers.weights.expectAll(encoder.weights(received().hasWeights() ? weights : List.of()));
            checkRowExperts();
        } else {
            List<Optional<Row>> slots = new ArrayList<>(slots());
            slots.addAll(Collections.nCopies((int) (buffers.tokens.rows().size(0) - rows()), Optional.empty()));
            encoder.expectTopK(buffers.ids, buffers.weights, usage.extras(), rank, slots);
        }
    }

    private void checkRowExperts() {
        List<Integer> local = reference.expertsOn(rank);
        long[] experts =
                new long[received().hasIds() ? (int) buffers.tokens.rows().size(0) : 0];
        Arrays.setAll(
                experts,
                slot -> slot >= rows()
                        ? -1
                        : slots().get(slot)
                                .map(row -> encoder.idOf(row.producer(), local))
                                .orElse(-1L));
        buffers.ids.expectAll(encoder.ids(List.of(experts)));
    }

    long[] weightsShape() {
        return buffers.weights.tensor().shape();
    }

    /** What a backward dispatch leaves: rows, and no ids or weights. */
    void checkRowsAlone() {
        checkRows();
        List.of(buffers.ids, buffers.weights).forEach(labels -> labels.expectAll(ByteBuffer.allocate(0)));
    }

    private void checkRows() {
        DispatchInputs inputs = encoder.inputs();
        buffers.tokens.expect(
                0, slots(), slot -> slot.map(row -> inputs.dispatchPayload().delivered(row.token()))
                        .orElseGet(inputs::zeros));
        buffers.all().forEach(GuardedTensor::expectGuardsIntact);
    }

    private void checkCounts() {
        RowCounts counts = handle.counts();
        expect(counts.total(), List.of(packed.total()), "the total");
        int most = reference.expertMajor() ? Integer.MAX_VALUE : (int) rows();
        expect(counts.rankPrefixSums(), prefixSums(tokensBySource, most), "rankPrefixSums");
        if (reference.expertMajor()) {
            List<Integer> ends = IntStream.range(0, packed.counts().size())
                    .mapToObj(expert ->
                            packed.offsets().get(expert) + packed.counts().get(expert))
                    .toList();
            expect(counts.expertPrefixSums(), ends, "expertPrefixSums");
            expect(counts.expertCounts(), packed.counts(), "expertCounts");
            expect(counts.paddedCounts(), packed.paddedCounts(), "paddedCounts");
            expect(counts.offsets(), packed.offsets(), "offsets");
            return;
        }
        List<Integer> chosen = slots().stream()
                .flatMap(slot -> reference.choicesOn(rank, slot.orElseThrow().token()).stream())
                .map(Choice::expert)
                .toList();
        List<Integer> ofEach = reference.expertsOn(rank).stream()
                .map(expert -> Collections.frequency(chosen, expert))
                .toList();
        expect(counts.expertCounts(), ofEach, "expertCounts");
        expect(counts.expertPrefixSums(), prefixSums(ofEach, Integer.MAX_VALUE), "expertPrefixSums");
    }

    private static List<Integer> prefixSums(List<Integer> values, int most) {
        int[] sums = values.stream().mapToInt(Integer::intValue).toArray();
        Arrays.parallelPrefix(sums, Integer::sum);
        return Arrays.stream(sums).mapToObj(sum -> Math.min(sum, most)).toList();
    }

    private void expect(Tensor tensor, List<Integer> expected, String name) {
        Expect.equal(fixture.readIntegers(tensor), expected, "rank " + rank + ": " + name);
    }
}
