package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.fullBatch;
import static dev.shunt.test.suite.common.Fixtures.inEveryMode;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.Transfer;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** Every size and type that the contract allows. */
public record ShapeCases(Algorithm algorithm) {

    public List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (int ranks : new int[] {1, 2, 3, 8, 16}) {
            cases.add(fullBatch("shape/ranks=" + ranks, ranks, small()));
        }
        for (int hidden : new int[] {1, 37, 2880, 7168}) {
            cases.add(fullBatch(
                    "shape/hidden=" + hidden, 3, small().hidden(hidden).maxTokens(13)));
        }
        for (int topK : new int[] {1, 22, 32, 33, 64}) {
            cases.add(fullBatch(
                    "shape/topK=" + topK,
                    3,
                    small().experts(topK > 32 ? 96 : 48).topK(topK).maxTokens(40)));
        }
        for (DType dtype : List.of(DType.BF16, DType.FP16, DType.FP32)) {
            cases.add(new Case("shape/" + dtype + "KeepsItsBitsAtTheExtremes", 3, ranks -> extremes(ranks, dtype)));
            cases.add(new Case("shape/" + dtype + "AlignedOnlyToItsElement", 3, ranks -> misaligned(ranks, dtype)));
        }
        for (Transfer transfer : List.of(Transfer.PUSH, Transfer.PULL)) {
            cases.add(fullBatch("shape/transfer=" + transfer, 12, small().transfer(transfer)));
        }
        cases.add(new Case("shape/thirtyExpertsOnEightRanks", 8, this::thirtyExperts));
        cases.add(fullBatch("shape/fortyExpertsOnEightRanks", 8, small().experts(40)));
        cases.add(fullBatch("shape/moreRanksThanTopK", 9, small().experts(36)));
        cases.add(fullBatch("shape/moreRanksThanExperts", 8, small().experts(5)));
        cases.add(fullBatch("shape/placementTableWithAnEmptyRank", 4, scattered()));
        cases.add(fullBatch("shape/globalIdsUnderATable", 4, scattered().expertIds(ExpertIds.GLOBAL)));
        cases.add(fullBatch(
                "shape/mostExperts", 2, small().experts(4096).hidden(1).maxTokens(70)));
        cases.add(fullBatch(
                "shape/manyTilesOnOneSm", 2, small().hidden(37).maxTokens(700).maxSms(1)));
        cases.add(
                fullBatch("shape/manyTilesOnOneRank", 1, small().maxTokens(700).maxSms(3)));
        cases.add(fullBatch(
                "shape/rowsCutBetweenSevenSms",
                3,
                small().hidden(2880).maxTokens(5).maxSms(7)));
        return cases;
    }

    private EpConfig.Builder scattered() {
        int[] table = IntStream.range(0, 32)
                .map(expert -> new int[] {3, 0, 0, 2, 3, 3, 0}[expert % 7])
                .toArray();
        return small().placement(Placement.ofTable(4, table));
    }

    private void thirtyExperts(Communicator communicator) {
        inEveryMode(communicator, small().experts(30), (fixture, step) -> {
            List<Integer> table = IntStream.range(0, 30)
                    .mapToObj(fixture.group().placement()::rankOf)
                    .toList();
            Expect.equal(table, Reference.contiguous(8, 30), "the placement");
            step.run(fixture.randomBatch(30, 16));
        });
    }

    private void extremes(Communicator communicator, DType dtype) {
        inEveryMode(communicator, small().dtype(dtype), (fixture, step) -> {
            for (int tokens : Fixtures.batchSizesOf(fixture.group().config())) {
                step.run(fixture.randomBatch(1, tokens));
                step.run(fixture.randomBatch(2, tokens).map(Token::withExtremeOutputs));
            }
        });
    }

    // One rank stays aligned, and must still notice when the rows that it borrows are not.
    private void misaligned(Communicator communicator, DType dtype) {
        Usage usage = Usage.PLAIN.withMisalignment(communicator.rank() != 1);
        inEveryMode(communicator, small().dtype(dtype), usage, (fixture, step) -> Fixtures.batchSizesOf(
                        fixture.group().config())
                .forEach(tokens -> step.run(fixture.randomBatch(3, tokens))));
    }

    private EpConfig.Builder small() {
        return Fixtures.small(algorithm);
    }
}
