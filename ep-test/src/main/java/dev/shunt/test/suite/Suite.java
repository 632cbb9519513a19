package dev.shunt.test.suite;

import dev.shunt.ep.config.Algorithm;
import dev.shunt.test.suite.comm.CommunicatorCases;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.elastic.AdmissionCases;
import dev.shunt.test.suite.elastic.ChunkedMaskCases;
import dev.shunt.test.suite.elastic.MoveCases;
import dev.shunt.test.suite.elastic.ReplicaCases;
import dev.shunt.test.suite.ep.BackwardCases;
import dev.shunt.test.suite.ep.CaptureCases;
import dev.shunt.test.suite.ep.CounterCases;
import dev.shunt.test.suite.ep.FlexibleCases;
import dev.shunt.test.suite.ep.GraphCases;
import dev.shunt.test.suite.ep.HandleCases;
import dev.shunt.test.suite.ep.NodeCases;
import dev.shunt.test.suite.ep.PackingCases;
import dev.shunt.test.suite.ep.PathCases;
import dev.shunt.test.suite.ep.PipelineCases;
import dev.shunt.test.suite.ep.RandomCases;
import dev.shunt.test.suite.ep.RoleCases;
import dev.shunt.test.suite.ep.RoutingCases;
import dev.shunt.test.suite.ep.ShapeCases;
import dev.shunt.test.suite.ep.WorkspaceCases;
import dev.shunt.test.suite.ep.ZeroCopyCases;
import dev.shunt.test.suite.failure.FaultCases;
import dev.shunt.test.suite.failure.LifetimeCases;
import dev.shunt.test.suite.failure.MaskCases;
import dev.shunt.test.suite.failure.MisuseCases;
import dev.shunt.test.suite.failure.PeerLossCases;
import dev.shunt.test.suite.failure.RefusalCases;
import dev.shunt.test.suite.quant.FormatCases;
import dev.shunt.test.suite.quant.QuantizedCases;
import dev.shunt.test.suite.quant.QuantizerCases;
import dev.shunt.test.suite.reshard.FleetCases;
import dev.shunt.test.suite.reshard.RefitCases;
import dev.shunt.test.suite.reshard.ReshardCases;
import dev.shunt.test.suite.reshard.ReshardFp8Cases;
import dev.shunt.test.suite.reshard.ReshardPlanCases;
import dev.shunt.test.suite.reshard.ReshardRandomCases;
import dev.shunt.test.suite.reshard.ReshardRefusalCases;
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
                PeerLossCases.all(),
                MoveCases.all(),
                LifetimeCases.all(),
                CounterCases.all(),
                CommunicatorCases.all(),
                NetworkCases.all(),
                SleepCases.all(),
                QuantizerCases.all(),
                highThroughput(),
                ReshardCases.all(),
                ReshardFp8Cases.all(),
                ReshardPlanCases.all(),
                ReshardRefusalCases.all(),
                ReshardRandomCases.all(),
                RefitCases.all(),
                FleetCases.all()));
    }

    private static List<Case> ofBothAlgorithms(Algorithm algorithm) {
        return joined(List.of(
                new ShapeCases(algorithm).all(),
                new RoutingCases(algorithm).all(),
                new ZeroCopyCases(algorithm).all(),
                new QuantizedCases(algorithm).all(),
                new FormatCases(algorithm).all(),
                new FlexibleCases(algorithm).all(),
                new RoleCases(algorithm).all(),
                new ReplicaCases(algorithm).all(),
                new AdmissionCases(algorithm).all(),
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
                ChunkedMaskCases.all(),
                NodeCases.all()));
        return cases.stream()
                .map(test -> new Case("ht/" + test.name(), test.ranks(), test.streams(), test.body()))
                .toList();
    }

    private static List<Case> joined(List<List<Case>> lists) {
        return lists.stream().flatMap(List::stream).toList();
    }
}
