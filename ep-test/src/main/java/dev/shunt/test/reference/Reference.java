package dev.shunt.test.reference;

import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/**
 * Dispatch and combine as the contract words them, on one thread, with no thought for speed.
 *
 * @param rankOfExpert the placement
 */
public record Reference(int ranks, List<Integer> rankOfExpert, Element element, int hidden, boolean expertMajor) {
    /**
     * A received row.
     *
     * @param producer the expert that it is for; in the rank-major layout, the rank
     */
    public record Row(Token token, int producer) {}

    /** A top-k entry that counts: the first of its id, with the weights of all. */
    public record Choice(int k, int expert, float weight) {}

    /** The contract's default placement. */
    public static List<Integer> contiguous(int ranks, int experts) {
        List<Integer> table = new ArrayList<>();
        for (int rank = 0; rank < ranks; rank++) {
            table.addAll(Collections.nCopies(experts / ranks + (rank < experts % ranks ? 1 : 0), rank));
        }
        return table;
    }

    public List<Integer> expertsOn(int rank) {
        return IntStream.range(0, rankOfExpert.size())
                .filter(expert -> rankOfExpert.get(expert) == rank)
                .boxed()
                .toList();
    }

    /** A token's choices among the experts of one rank, in top-k order. */
    public List<Choice> choicesOn(int rank, Token token) {
        return choicesOn(rank, token.ids(), token.weights());
    }

    private List<Choice> choicesOn(int rank, long[] ids, float[] weights) {
        Map<Long, Choice> choices = new LinkedHashMap<>();
        for (int k = 0; k < ids.length; k++) {
            if (ids[k] >= 0 && ids[k] < rankOfExpert.size() && rankOfExpert.get((int) ids[k]) == rank) {
                choices.merge(
                        ids[k],
                        new Choice(k, (int) ids[k], weights[k]),
                        (first, again) -> new Choice(first.k, first.expert, first.weight + again.weight));
            }
        }
        return List.copyOf(choices.values());
    }

    /** The rows that a rank receives, for each local expert or each source. */
    public List<List<Row>> dispatch(Batch batch, int rank) {
        List<Integer> experts = expertsOn(rank);
        List<List<Row>> groups = new ArrayList<>();
        while (groups.size() < (expertMajor ? experts.size() : ranks)) {
            groups.add(new ArrayList<>());
        }
        for (int source = 0; source < ranks; source++) {
            for (Token token : batch.of(source)) {
                List<Choice> choices = choicesOn(rank, token);
                if (expertMajor) {
                    choices.forEach(
                            choice -> groups.get(experts.indexOf(choice.expert)).add(new Row(token, choice.expert)));
                } else if (!choices.isEmpty()) {
                    groups.get(source).add(new Row(token, rank));
                }
            }
        }
        return groups;
    }

    public int[] outputFor(Row row) {
        return row.token.output(row.producer, element, hidden);
    }

    /** Of an expert-major row. */
    public float weightOf(int rank, Row row) {
        return choicesOn(rank, row.token).stream()
                .filter(choice -> choice.expert == row.producer)
                .findFirst()
                .orElseThrow()
                .weight;
    }

    /** A token's result. It depends on nothing but the token, and which of its rows were dropped. */
    public int[] combine(Token token, SumOrder sumOrder) {
        return element.encode(sum(token, sumOrder));
    }

    /** The same, before its last rounding. */
    public float[] sum(Token token, SumOrder sumOrder) {
        float[] total = new float[hidden];
        int nodes = Collections.max(sumOrder.nodeOfRank()) + 1;
        for (int node = 0; node < nodes; node++) {
            float[] ofNode = new float[hidden];
            for (int rank = 0; rank < ranks; rank++) {
                if (sumOrder.nodeOfRank().get(rank) == node
                        && !choicesOn(rank, token).isEmpty()) {
                    addRounded(partialOf(rank, token, sumOrder), sumOrder.compression(), ofNode);
                }
            }
            if (nodes == 1) {
                return ofNode;
            }
            addRounded(ofNode, sumOrder.compression(), total);
        }
        return total;
    }

    /** What backward combine returns for a token's weights. */
    public float[] weightGradients(Token token, SumOrder sumOrder) {
        long[] ids = token.ids();
        float[] gradients = new float[ids.length];
        for (int k = 0; k < ids.length; k++) {
            if (ids[k] >= 0 && ids[k] < rankOfExpert.size()) {
                int expert = (int) ids[k];
                Row row = new Row(token, expertMajor ? expert : rankOfExpert.get(expert));
                gradients[k] = sumOrder.dropped().contains(row) ? 0 : token.weightGradient(expert);
            }
        }
        return gradients;
    }

    private float[] partialOf(int rank, Token token, SumOrder sumOrder) {
        float[] partial = new float[hidden];
        float[] weights = sumOrder.weights() == SumOrder.Weights.LATE ? token.lateWeights() : token.weights();
        for (Choice choice : expertMajor ? choicesOn(rank, token.ids(), weights) : List.of(new Choice(0, rank, 1))) {
            Row row = new Row(token, choice.expert);
            if (!sumOrder.dropped().contains(row)) {
                int[] output = outputFor(row);
                float weight = sumOrder.weights() == SumOrder.Weights.NONE ? 1 : choice.weight;
                for (int column = 0; column < hidden; column++) {
                    partial[column] = Math.fma(weight, element.decode(output[column]), partial[column]);
                }
            }
        }
        return partial;
    }

    private void addRounded(float[] part, Compression compression, float[] sum) {
        for (int column = 0; column < hidden; column++) {
            part[column] = element.decode(element.encode(part[column]));
        }
        float[] arrived = compression.roundTrip(part, element);
        for (int column = 0; column < hidden; column++) {
            sum[column] += arrived[column];
        }
    }
}
