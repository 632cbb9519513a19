package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Compression;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Row;
import dev.shunt.test.reference.SumOrder;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** Low latency's side of the experts: room for the worst case, for each expert or each source. */
final class GroupedRows implements ExpertSide {
    private final Reference reference;
    private final Encoder encoder;
    private final int rank;
    private final int groupRows;
    private final Compression compression;
    private final boolean expertsWeigh;
    private final Extras extras;
    private final List<Integer> senders;
    private final GuardedRows tokens;
    private final GuardedTensor expertOutput;
    private final GuardedTensor counts;
    private final GuardedTensor ids;
    private final GuardedTensor weights;
    private final Received received;
    private List<List<Row>> groups = List.of();

    GroupedRows(GroupFixture fixture, Usage usage, Encoder encoder, AbstractHandle handle) {
        Geometry geometry = handle.geometry();
        int maxTokens = geometry.maxTokens();
        compression = Recipes.of(geometry.handle().combineFormat());
        this.encoder = encoder;
        reference = encoder.reference();
        EpConfig config = fixture.shapeOf(geometry.handle());
        extras = usage.extras();
        senders = fixture.sendersHere();
        rank = fixture.communicator().rank();
        boolean expertMajor = reference.expertMajor();
        int count = expertMajor ? reference.expertsOn(rank).size() : senders.size();
        groupRows = expertMajor ? config.senders().map(Set::size).orElse(reference.ranks()) * maxTokens : maxTokens;
        long[] rows = {count, groupRows, config.hidden()};
        long[] entries = {expertMajor ? 0 : count, groupRows, config.topK()};
        expertsWeigh = !geometry.handle().statedWeightsInCombine().orElse(true) && expertMajor;
        tokens = GuardedRows.toReceive(
                geometry.handle().workspace()
                        ? (name, dtype, shape) -> fixture.workspaceOf(handle)
                        : fixture.sharedAllocator(usage, usage.receivedInWindow()),
                (name, dtype, shape) -> fixture.allocate(name, usage, dtype, shape),
                encoder.inputs(),
                usage,
                count,
                groupRows);
        expertOutput = fixture.allocateShared("expertOutput", usage, usage.expertsInWindow(), config.dtype(), rows);
        counts = fixture.allocate("counts", usage, DType.INT32, count);
        ids = fixture.allocate("received ids", usage, usage.idType(), entries);
        weights = fixture.allocate(
                "received weights", usage, DType.FP32, expertsWeigh ? new long[] {count, groupRows} : entries);
        received = tokens.withScales(receivedWithoutScales());
    }

    private Received receivedWithoutScales() {
        boolean expertMajor = reference.expertMajor();
        Received own = Received.of(expertMajor ? Layout.EXPERT_MAJOR : Layout.RANK_MAJOR, tokens.rows());
        own = extras.wants(Extras.Output.COUNTS) ? own.withCounts(counts.tensor()) : own;
        own = extras.wants(Extras.Output.IDS) && !expertMajor ? own.withIds(ids.tensor()) : own;
        return extras.wants(Extras.Output.WEIGHTS) && (expertsWeigh || !expertMajor)
                ? own.withWeights(weights.tensor())
                : own;
    }

    @Override
    public void load(Batch batch) {
        List.of(counts, ids, weights).forEach(GuardedTensor::poison);
        tokens.both().forEach(GuardedTensor::poison);
        expect(batch);
    }

    /** Changes the batch that is expected, and leaves what dispatch fills alone. */
    void expect(Batch batch) {
        List<List<Row>> all = reference.dispatch(batch, rank);
        groups = reference.expertMajor() ? all : senders.stream().map(all::get).toList();
    }

    @Override
    public void writeExpertOutput() {
        expertOutput.poison();
        for (int group = 0; group < groups.size(); group++) {
            List<Row> rows = groups.get(group);
            expertOutput.writeRows((long) group * groupRows, rows.size(), row -> encoder.outputFor(rows.get(row)));
        }
    }

    @Override
    public Received received() {
        return received;
    }

    @Override
    public GuardedTensor expertOutput() {
        return expertOutput;
    }

    @Override
    public long rows() {
        return groups.stream().mapToLong(List::size).sum();
    }

    @Override
    public SumOrder sumOrder() {
        return SumOrder.direct(reference.ranks(), !expertsWeigh, compression);
    }

    /** Checks the rows within the counts, and then overwrites them with the experts' output. */
    void replaceRowsWithOutput() {
        GuardedTensor rows = tokens.both().get(0);
        for (int group = 0; group < groups.size(); group++) {
            List<Row> ofGroup = groups.get(group);
            long first = (long) group * groupRows;
            rows.expectRows(first, ofGroup.size(), ofGroup.size(), row -> encoder.inputs()
                    .dispatchPayload()
                    .delivered(ofGroup.get(row).token())
                    .row());
            rows.writeRows(first, ofGroup.size(), row -> encoder.outputFor(ofGroup.get(row)));
        }
    }

    private void checkRowWeights() {
        List<Integer> experts = reference.expertsOn(rank);
        for (int group = 0; group < groups.size(); group++) {
            int expert = experts.get(group);
            ByteBuffer expected = ByteBuffer.allocate(groupRows * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
            Arrays.fill(expected.array(), GuardedTensor.POISON);
            groups.get(group).stream()
                    .flatMap(row -> reference.choicesOn(rank, row.token()).stream())
                    .filter(choice -> choice.expert() == expert)
                    .forEach(choice -> expected.putFloat(choice.weight()));
            weights.expectRows(group, 1, 1, row -> expected.array());
        }
    }

    void checkRows() {
        for (int group = 0; group < groups.size(); group++) {
            tokens.expect(group, groups.get(group), row -> encoder.inputs()
                    .dispatchPayload()
                    .delivered(row.token()));
        }
    }

    @Override
    public void checkDispatch() {
        counts.expectAll(Encoder.integers(
                received.hasCounts() ? groups.stream().map(List::size).toList() : List.of()));
        checkRows();
        List<Optional<Row>> slots = new ArrayList<>();
        for (int group = 0; group < groups.size(); group++) {
            List<Row> rows = groups.get(group);
            for (int row = 0; row < groupRows && !reference.expertMajor(); row++) {
                slots.add(row < rows.size() ? Optional.of(rows.get(row)) : Optional.empty());
            }
        }
        if (expertsWeigh && received.hasWeights()) {
            checkRowWeights();
        } else {
            encoder.expectTopK(ids, weights, extras, rank, slots);
        }
        List.of(counts, ids, weights).forEach(GuardedTensor::expectGuardsIntact);
        tokens.both().forEach(GuardedTensor::expectGuardsIntact);
    }
}
