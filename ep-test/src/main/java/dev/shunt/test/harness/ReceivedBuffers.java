package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Choice;
import dev.shunt.test.reference.Reference.Row;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Guarded outputs of dispatch, and what each must hold. */
final class ReceivedBuffers {
    private final Reference reference;
    private final Encoder encoder;
    private final int rank;
    private final boolean globalIds;
    private final int groupRows;
    private final GuardedTensor tokens;
    private final GuardedTensor counts;
    private final GuardedTensor ids;
    private final GuardedTensor weights;
    private final Received tensors;

    ReceivedBuffers(Rig rig, Usage usage, Reference reference, Encoder encoder, int maxTokens) {
        this.reference = reference;
        this.encoder = encoder;
        EpConfig config = rig.group().config();
        rank = rig.communicator().rank();
        globalIds = config.expertIds() == ExpertIds.GLOBAL;
        boolean expertMajor = reference.expertMajor();
        int groups = expertMajor ? reference.expertsOn(rank).size() : reference.ranks();
        groupRows = expertMajor ? reference.ranks() * maxTokens : maxTokens;
        long[] entries = {expertMajor ? 0 : groups, groupRows, config.topK()};
        tokens = rig.allocate("received tokens", usage, config.dtype(), groups, groupRows, config.hidden());
        counts = rig.allocate("counts", usage, DType.INT32, groups);
        ids = rig.allocate("received ids", usage, usage.idType(), entries);
        weights = rig.allocate("received weights", usage, DType.FP32, entries);
        tensors = expertMajor
                ? Received.expertMajor(tokens.tensor(), counts.tensor())
                : Received.rankMajor(tokens.tensor(), counts.tensor(), ids.tensor(), weights.tensor());
    }

    Received tensors() {
        return tensors;
    }

    void poison() {
        List.of(tokens, counts, ids, weights).forEach(GuardedTensor::poison);
    }

    void check(List<List<Row>> groups) {
        counts.expect(0, Encoder.counts(groups), counts.tensor().bytes());
        for (int group = 0; group < groups.size(); group++) {
            long groupBytes = tokens.tensor().bytes() / groups.size();
            ByteBuffer rows =
                    encoder.rows(groups.get(group), row -> row.token().row(reference.element(), reference.hidden()));
            tokens.expect(group * groupBytes, rows, (group + 1) * groupBytes);
        }
        if (!reference.expertMajor()) {
            checkRouting(groups);
        }
        List.of(tokens, counts, ids, weights).forEach(GuardedTensor::expectGuardsIntact);
    }

    private void checkRouting(List<List<Row>> sources) {
        List<Integer> local = reference.expertsOn(rank);
        List<long[]> idRows = new ArrayList<>();
        List<float[]> weightRows = new ArrayList<>();
        for (List<Row> rows : sources) {
            for (int row = 0; row < groupRows; row++) {
                long[] rowIds = new long[encoder.topK()];
                float[] rowWeights = new float[encoder.topK()];
                Arrays.fill(rowIds, -1);
                if (row < rows.size()) {
                    for (Choice choice : reference.choicesOn(rank, rows.get(row).token())) {
                        rowIds[choice.k()] = globalIds ? choice.expert() : local.indexOf(choice.expert());
                        rowWeights[choice.k()] = choice.weight();
                    }
                }
                idRows.add(rowIds);
                weightRows.add(rowWeights);
            }
        }
        ids.expect(0, encoder.ids(idRows), ids.tensor().bytes());
        weights.expect(0, encoder.weights(weightRows), weights.tensor().bytes());
    }
}
