package dev.shunt.test.suite;

import dev.shunt.ep.config.Algorithm;
import java.util.List;

/** The conformance suite: the same cases for every device. */
public final class Suite {
    private Suite() {}

    public static List<Case> cases() {
        return joined(List.of(
                ofBothAlgorithms(Algorithm.LOW_LATENCY),
                PathCases.all(),
                WorkspaceCases.all(),
                HandleCases.all(),
                GraphCases.all(),
                RefusalCases.all(),
                FaultCases.all(),
                MaskCases.all(),
                LossCases.all(),
                LifetimeCases.all(),
                CounterCases.all(),
                CommunicatorCases.all(),
                NetworkCases.all(),
                QuantizerCases.all(),
                highThroughput(),
                ReshardCases.all(),
                ReshardFp8Cases.all(),
                ReshardPlanCases.all(),
                ReshardRefusalCases.all(),
                ReshardRandomCases.all()));
    }

    private static List<Case> ofBothAlgorithms(Algorithm algorithm) {
        return joined(List.of(
                new ShapeCases(algorithm).all(),
                new RoutingCases(algorithm).all(),
                new ZeroCopyCases(algorithm).all(),
                new QuantizedCases(algorithm).all(),
                new CaptureCases(algorithm).all(),
                new RandomCases(algorithm).all()));
    }

    private static List<Case> highThroughput() {
        List<Case> cases = joined(List.of(
                ofBothAlgorithms(Algorithm.HIGH_THROUGHPUT),
                PackingCases.all(),
                PipelineCases.all(),
                BackwardCases.all(),
                MisuseCases.all(),
                NodeCases.all()));
        return cases.stream()
                .map(test -> new Case("ht/" + test.name(), test.ranks(), test.streams(), test.body()))
                .toList();
    }

    private static List<Case> joined(List<List<Case>> lists) {
        return lists.stream().flatMap(List::stream).toList();
    }
}
