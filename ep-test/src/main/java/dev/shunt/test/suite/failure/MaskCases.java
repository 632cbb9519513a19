package dev.shunt.test.suite.failure;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.quant.Recipe;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.MaskScenario;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;

/** Groups that go on without a rank. */
public final class MaskCases {
    private static final Duration DEADLINE = Duration.ofMillis(800);
    private static final Set<Integer> WITHOUT_ONE = Set.of(0, 2, 3);

    private MaskCases() {}

    public static List<Case> all() {
        HandleConfig quantized = HandleConfig.of(Layout.RANK_MAJOR)
                .withQuantizedDispatch(Recipe.mxfp8())
                .withQuantizedCombine(CombineFormat.FP8);
        HandleConfig plain = HandleConfig.of(Layout.EXPERT_MAJOR);
        return List.of(
                onNodes("mask/changesNothingWhileAllAreWell", 4, MaskCases::allWell),
                onNodes("mask/skippersAreLeftOutAndReadmitted", 4, ranks -> scenario(ranks, plain)),
                onNodes("mask/skippersAreLeftOutAndReadmitted/acrossNodes", 2, ranks -> scenario(ranks, plain)),
                onNodes("mask/skippersAreLeftOutAndReadmitted/quantized", 3, ranks -> scenario(ranks, quantized)),
                onNodes("mask/callerSetsTheActiveRanks", 2, MaskCases::setByCaller),
                onNodes("mask/lateWriterHarmsNoOtherHandle", 4, MaskCases::lateWriter),
                onNodes("mask/rankThatWaitedForAThirdIsNotMasked", 2, MaskCases::extendedDeadline),
                onNodes("mask/misuseIsRefused", 4, MaskCases::misuse));
    }

    // Each makes its own nodes, since the job's may be joined by NCCL, which has no masking.
    private static Case onNodes(String name, int ranksPerNode, Consumer<Communicator> body) {
        return NetworkCases.onNodes(name, 4, ranksPerNode, body);
    }

    private static EpConfig.Builder masking() {
        return Fixtures.small().masking(true);
    }

    private static void allWell(Communicator communicator) {
        Fixtures.inEveryMode(communicator, masking(), (fixture, step) -> {
            Batch batch = Batch.generate(1, new int[] {16, 0, 7, 16}, Routers.messy(32, 8));
            step.run(batch);
            step.runOnKeptRouting(batch);
            Expect.equal(fixture.maskedRanks(), Set.of(), "the masked ranks");
        });
    }

    private static void scenario(Communicator communicator, HandleConfig handle) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, masking().timeout(DEADLINE).build())) {
            new MaskScenario(fixture, fixture.newStep(handle, Usage.PLAIN), seed -> fixture.randomBatch(seed, 16))
                    .run();
        }
    }

    // With the communicator's long deadline, so nothing here waits one out.
    private static void setByCaller(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, masking().build())) {
            List<Step> steps = List.of(
                    fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN),
                    fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withLane(1), Usage.PLAIN.withSplit(Split.BOTH)));
            for (int generation = 0; generation < 2; generation++) {
                fixture.group().setActiveRanks(WITHOUT_ONE);
                if (communicator.rank() == 1) {
                    Expect.refusal(
                            ShuntException.class,
                            () -> steps.get(0).run(fixture.randomBatch(1, 16)),
                            "rank 1 masked by its own setActiveRanks");
                } else {
                    steps.forEach(step -> step.runWithout(fixture.randomBatch(1, 16), Set.of(1)));
                }
                fixture.group().readmit();
                Expect.refusal(
                        IllegalStateException.class, () -> steps.get(0).combine(fixture.stream()), "call route first");
                steps.forEach(step -> step.run(fixture.randomBatch(2, 16)));
                communicator.barrier();
            }
        }
    }

    /**
     * Rank 1 writes its partial sums for a large handle while the others' rows for a small one lie in the same half.
     */
    private static void lateWriter(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, masking().build())) {
            Step large = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Step small = fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withMaxTokens(5), Usage.PLAIN);
            Stream stream = fixture.stream();
            boolean late = communicator.rank() == 1;
            large.load(fixture.randomBatch(1, 16));
            large.route(stream);
            large.dispatch(stream);
            stream.synchronize();
            communicator.barrier();
            if (!late) {
                fixture.group().setActiveRanks(WITHOUT_ONE);
                large.combine(stream);
                small.load(fixture.randomBatch(2, 5));
                small.leaveOut(Set.of(1));
                small.route(stream);
                small.dispatch(stream);
                small.handle().sendCombine(small.expertOutput(), small.output(), stream);
                stream.synchronize();
            }
            communicator.barrier();
            if (late) {
                large.handle().sendCombine(large.expertOutput(), large.output(), stream);
                stream.synchronize();
            }
            communicator.barrier();
            if (!late) {
                small.handle().complete(stream);
                small.checkErrors();
                small.checkDispatch();
                small.checkCombineWithout(Set.of(1));
            }
        }
    }

    /** Rank 0 gives up on rank 1 at once, and so reaches combine more than a deadline before the others. */
    private static void extendedDeadline(Communicator communicator) {
        Duration deadline = DEADLINE.multipliedBy(2);
        try (GroupFixture fixture =
                new GroupFixture(communicator, masking().timeout(deadline).build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            step.leaveOut(Set.of(1));
            if (communicator.rank() == 0) {
                fixture.group().setActiveRanks(WITHOUT_ONE);
            }
            communicator.barrier();
            if (communicator.rank() != 1) {
                step.route(fixture.stream());
                step.dispatch(fixture.stream());
                fixture.stream().synchronize();
                Fixtures.sleepMicros(communicator.rank() == 0 ? 0 : deadline.toNanos() / 5000);
                step.combine(fixture.stream());
                step.checkErrors();
                Expect.equal(fixture.maskedRanks(), Set.of(1), "rank " + communicator.rank() + ": the masked ranks");
                step.checkCombineWithout(Set.of(1));
            }
            communicator.barrier();
        }
    }

    private static void misuse(Communicator communicator) {

        refused(() -> masking().zeroCopy(ZeroCopy.ON).build(), "zero-copy is ON");
        refused(() -> masking().transfer(Transfer.PULL).build(), "PULL");
        EpConfig hasty = masking().timeout(Duration.ofMillis(99)).build();
        refused(() -> EpGroup.create(communicator, hasty), "at least 100 ms");
        EpConfig differing = Fixtures.small().masking(communicator.rank() == 2).build();
        refused(() -> EpGroup.create(communicator, differing), "disagree on masking");
        try (EpGroup plain = EpGroup.create(communicator, Fixtures.small().build());
                EpGroup group = EpGroup.create(communicator, masking().build())) {
            Expect.refusal(IllegalStateException.class, plain::readmit, "masking(true)");
            refused(() -> group.setActiveRanks(Set.of(0, 4)), "got 4", "from 0 to 3");
            Expect.equal(group.activeRanks(), plain.activeRanks(), "the active ranks");
        }
    }
}
