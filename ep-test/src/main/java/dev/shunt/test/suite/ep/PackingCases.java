package dev.shunt.test.suite.ep;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.common.Fixtures.chunked;
import static dev.shunt.test.suite.common.Fixtures.layoutsOf;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Overflow;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** What high throughput's {@code route} counts, and what happens at the capacity. */
public final class PackingCases {
    private static final List<Layout> LAYOUTS = layoutsOf(Algorithm.HIGH_THROUGHPUT);

    private PackingCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("counts/ofASmallRoutingAfterALargeOne", 4, PackingCases::totals),
                new Case("counts/areOnTheDeviceBeforeAnyDispatch", 3, PackingCases::beforeDispatch),
                new Case("capacity/exactRowsAreEnough", 4, PackingCases::exact),
                new Case("capacity/paddingIsZeroAtEveryAlignment", 3, PackingCases::alignments),
                new Case("capacity/oneRowTooManyFailsAfterTheStep", 3, ranks -> overflow(ranks, Overflow.FAIL)),
                new Case("capacity/oneRowTooManyIsDropped", 3, ranks -> overflow(ranks, Overflow.DROP)),
                new Case("capacity/mostRowsAreDropped", 4, PackingCases::mostDropped),
                new Case("memory/ofAHandleMayBeTheCallers", 3, PackingCases::ownMemory),
                new Case("staging/ofSixtyOneHandlesIsThatOfTwo", 2, PackingCases::manyHandles),
                new Case("staging/budgetFitsExactlyWhatTheQuerySays", 4, PackingCases::budget));
    }

    private static void totals(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().experts(8).maxTokens(4).build())) {
            for (Layout layout : LAYOUTS) {
                Step step = fixture.newStep(layout, Usage.PLAIN);
                step.run(fixture.randomBatch(1, 4));
                step.run(toExpertZero(Batch.evenly(4, 1)));
                long total = communicator.rank() == 0 ? 4 : 0;
                Expect.equal(step.handle().receivedRows(fixture.stream()), total, "the total");
            }
        }
    }

    private static Batch toExpertZero(int[] counts) {
        return Batch.generate(2, counts, (rank, token, random) -> new long[] {0, -1, -1, -1, -1, -1, -1, -1});
    }

    private static void beforeDispatch(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().experts(6).build())) {
            Step step = fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withAlignment(8), Usage.PLAIN);
            step.load(toExpertZero(new int[] {5, 0, 4}));
            step.route(fixture.stream());
            RowCounts counts = step.handle().counts();
            int hosts = communicator.rank() == 0 ? 1 : 0;
            Expect.equal(fixture.readIntegers(counts.total()), List.of(16 * hosts), "the total");
            Expect.equal(fixture.readIntegers(counts.expertCounts()), List.of(9 * hosts, 0), "the counts");
            Expect.equal(fixture.readIntegers(counts.paddedCounts()), List.of(16 * hosts, 0), "the padded counts");
            Expect.equal(fixture.readIntegers(counts.offsets()), List.of(0, 16 * hosts), "the offsets");
        }
    }

    private static void exact(Communicator communicator) {
        Fixtures.inEveryMode(communicator, chunked(), Usage.PLAIN.withExactRows(true), (fixture, step) -> {
            step.run(Batch.generate(1, new int[] {16, 0, 7, 16}, Routers.messy(32, 8)));
            step.run(toExpertZero(Batch.evenly(4, 2)));
        });
    }

    private static void alignments(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            for (int alignment : new int[] {1, 2, 3, 96, 128}) {
                HandleConfig handle = HandleConfig.of(Layout.EXPERT_MAJOR).withAlignment(alignment);
                Step step = fixture.newStep(handle, Usage.PLAIN.withMisalignment(alignment == 16));
                step.run(Batch.generate(alignment, Batch.evenly(3, 16), Routers.zipf(32, 8, 2)));
            }
        }
    }

    private static void overflow(Communicator communicator, Overflow policy) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            for (Layout layout : LAYOUTS) {
                Step plain = fixture.newStep(HandleConfig.of(layout).withCapacity(20, policy), Usage.PLAIN);
                for (Step step : List.of(plain, plain.sibling(Usage.PLAIN.withWindows(Usage.Windows.ALL)))) {
                    step.load(toExpertZero(Batch.evenly(3, 7)));
                    step.route(fixture.stream());
                    step.handle().receivedRows(fixture.stream()); // the report is in, and must not stop the step
                    step.move(fixture.stream());
                    if (policy == Overflow.FAIL && communicator.rank() == 0) {
                        Expect.refusal(
                                ShuntException.class, step::checkErrors, "21 rows were routed here", "capacity is 20");
                    }
                    step.check();
                    step.run(toExpertZero(new int[] {7, 7, 6}));
                }
            }
        }
    }

    static void mostDropped(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            for (Layout layout : LAYOUTS) {
                HandleConfig handle =
                        Fixtures.fullest(Algorithm.HIGH_THROUGHPUT, layout).withCapacity(27, Overflow.DROP);
                for (Usage.Windows windows : Usage.Windows.values()) {
                    Step step = fixture.newStep(handle, Usage.PLAIN.withWindows(windows));
                    Batch batch = fixture.randomBatch(5, 16);
                    step.run(batch);
                    step.runBackward(batch);
                }
            }
        }
    }

    private static void ownMemory(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            HandleConfig handle = HandleConfig.of(Layout.FLAT);
            long bytes = fixture.group().handleBytes(handle);
            try (Tensor tooSmall = communicator.device().allocate(DType.UINT8, bytes - 1)) {
                refused(() -> fixture.group().newHandle(handle, tooSmall), "of " + bytes + " bytes");
            }
            Step step = fixture.newStep(handle, Usage.PLAIN.withOwnMemory(communicator.rank() != 1));
            step.run(Batch.generate(1, Batch.evenly(3, 16), Routers.striped(32, 8)));
        }
    }

    // As in training: every layer goes forward, and then each goes backward on the routing that it kept.
    private static void manyHandles(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            List<Step> layers = new ArrayList<>();
            List<Batch> batches = new ArrayList<>();
            long stagingOfTwo = 0;
            for (int layer = 0; layer < 61; layer++) {
                layers.add(fixture.newStep(
                        HandleConfig.of(LAYOUTS.get(layer / 2 % 2)).withLane(layer % 2), Usage.PLAIN));
                stagingOfTwo = layer == 1 ? fixture.group().stagingBytes() : stagingOfTwo;
                batches.add(fixture.randomBatch(layer, 1 + layer % 16));
                layers.get(layer).run(batches.get(layer));
            }
            Expect.equal(fixture.group().stagingBytes(), stagingOfTwo, "the staging");
            for (int layer = 60; layer >= 0; layer -= 6) {
                layers.get(layer).runBackward(batches.get(layer));
            }
        }
    }

    static void budget(Communicator communicator) {
        List<Integer> nodeOfRank = CommunicatorImpl.of(communicator).topology().nodeOfRank();
        List<Integer> nodes = nodeOfRank.stream()
                .distinct()
                .map(node -> Collections.frequency(nodeOfRank, node))
                .toList();
        for (int maxTokens : new int[] {16, 5}) {
            HandleConfig handle =
                    HandleConfig.of(Layout.FLAT).withMaxTokens(maxTokens).withLane(1);
            long needed = EpGroup.stagingBytesFor(chunked().build(), nodes, handle);
            try (GroupFixture fixture = new GroupFixture(
                    communicator, chunked().stagingBudget(needed - 1).build())) {
                refused(() -> fixture.group().newHandle(handle), "of " + needed + " bytes");
            }
            try (GroupFixture fixture = new GroupFixture(
                    communicator, chunked().stagingBudget(needed).build())) {
                long allocated = fixture.group().stagingBytes();
                fixture.newStep(handle, Usage.PLAIN).run(fixture.randomBatch(1, maxTokens));
                Expect.equal(fixture.group().stagingBytes(), allocated, "the staging, after a handle");
                Expect.that(allocated <= needed, allocated + " bytes of staging are within a budget of " + needed);
            }
        }
    }
}
