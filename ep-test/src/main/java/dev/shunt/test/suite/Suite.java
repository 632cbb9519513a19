package dev.shunt.test.suite;

import java.util.List;

/** The conformance suite: the same cases for every device. */
public final class Suite {
    private Suite() {}

    public static List<Case> cases() {
        return List.of(
                        ShapeCases.all(),
                        RoutingCases.all(),
                        HandleCases.all(),
                        GraphCases.all(),
                        RefusalCases.all(),
                        FaultCases.all(),
                        CommunicatorCases.all(),
                        NetworkCases.all(),
                        RandomCases.all())
                .stream()
                .flatMap(List::stream)
                .toList();
    }
}
