package dev.shunt.test.failure;

import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.option.RankOptions;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.comm.internal.rendezvous.LaunchEnvironment;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** One process of a job in which a rank is killed or stopped at a chosen point. It runs as the commands do. */
@Command(name = "casualty")
final class KilledRankMain extends BaseCommand {
    static final String MASKED = "went on without it";
    static final String READMITTED = "all are right again";

    private static final int STEPS = 5;
    private static final int FATAL_STEP = 2;

    enum Phase {
        CONNECT,
        SET_UP,
        DISPATCH,
        COMBINE,
        RESHARD
    }

    @Mixin
    private RankOptions where;

    @Option(names = "--victim")
    private int victim;

    @Option(names = "--phase")
    private Phase fatalPhase;

    /** How many times the victim meets other ranks in that phase first. On a GPU it goes as the phase begins. */
    @Option(names = "--after")
    private int meetings;

    @Option(names = "--signal")
    private String signal = "KILL";

    @Option(names = "--masking")
    private boolean masking;

    @Option(names = "--high-throughput")
    private boolean highThroughput;

    private boolean armed;

    public static void main(String[] arguments) {
        Commands.runAndExit(new KilledRankMain(), arguments);
    }

    @Override
    protected int execute() {
        if (fatalPhase == Phase.CONNECT
                && LaunchEnvironment.of(Settings.ofEnvironment()).rank() == victim) {
            Communicator.builder().connect();
            strike();
        }
        if (masking) {
            // A machine ends with an exchange, which a dead rank would fail.
            try (Communicator communicator = Communicator.fromEnvironment()) {
                run(communicator);
            }
        } else {
            try (RankLauncher launcher = where.launcher()) {
                launcher.run(launcher.mostRanks(), this::run);
            }
        }
        return Commands.SUCCESS;
    }

    private void run(Communicator communicator) {
        CommunicatorImpl.of(communicator).setSchedulingHook(new KillHook());
        if (fatalPhase == Phase.RESHARD) {
            reshard(communicator);
            return;
        }
        EpConfig.Builder config = highThroughput
                ? EpConfig.highThroughput().chunkTokens(2)
                : EpConfig.lowLatency().masking(masking);
        if (signal.equals("STOP")) {
            config.timeout(Duration.ofSeconds(2));
        }
        try (GroupFixture fixture = new GroupFixture(
                communicator,
                config.experts(16).topK(8).hidden(328).maxTokens(16).build())) {
            during(Phase.SET_UP, FATAL_STEP, communicator, this::strikeIfArmed);
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.run(fixture.randomBatch(0, 16));
            communicator.barrier();
            if (communicator.rank() == victim && signal.equals("STOP")) {
                Expect.refusal(ShuntException.class, () -> steps(fixture, step), "rank " + victim, "masked", "readmit");
            } else {
                steps(fixture, step);
                Expect.equal(fixture.maskedRanks(), Set.of(victim), "the masked ranks");
                out().println(MASKED);
            }
            if (signal.equals("STOP")) {
                fixture.group().readmit();
                IntStream.range(0, STEPS).forEach(seed -> step.runWithout(fixture.randomBatch(seed, 16), Set.of()));
                out().println(READMITTED);
            }
        }
    }

    /** Whatever comes back with no error must be right for the ranks that are active. */
    private void steps(GroupFixture fixture, Step step) {
        for (int index = 1; index <= STEPS; index++) {
            step.load(fixture.randomBatch(index, 16));
            step.route(fixture.stream());
            during(Phase.DISPATCH, index, fixture.communicator(), () -> step.dispatch(fixture.stream()));
            step.checkErrors();
            if (masking) {
                expectOnlyTheVictimMasked(fixture);
                step.leaveOut(fixture.maskedRanks());
            }
            step.checkDispatch();
            during(Phase.COMBINE, index, fixture.communicator(), () -> step.combine(fixture.stream()));
            step.checkErrors();
            expectOnlyTheVictimMasked(fixture);
            step.checkCombineWithout(fixture.maskedRanks());
        }
    }

    private void expectOnlyTheVictimMasked(GroupFixture fixture) {
        Expect.that(Set.of(victim).containsAll(fixture.maskedRanks()), "no survivor is among " + fixture.maskedRanks());
    }

    private void reshard(Communicator communicator) {
        GlobalTensor tensor = GlobalTensor.ofValues("w", Element.BF16, 256, 256);
        int[] mesh = {communicator.size()};
        ReshardEntry entry = ReshardEntry.plain(
                "w", Side.from(0, tensor, DType.BF16, mesh, 0), Side.from(0, tensor, DType.BF16, mesh, 1));
        try (ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, List.of(entry), ReshardFixture.Memory.PLAIN);
                Resharder resharder =
                        Resharder.create(communicator, ReshardConfig.defaults().withBuckets(2, 6000));
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            for (int index = 1; index <= STEPS; index++) {
                int seed = index;
                during(Phase.RESHARD, index, communicator, () -> reshardFixture.run(resharder, plan, seed));
            }
        }
    }

    private void during(Phase phase, int index, Communicator communicator, Runnable work) {
        armed = phase == fatalPhase && index == FATAL_STEP && communicator.rank() == victim;
        if (communicator.device().isCuda()) {
            strikeIfArmed();
        }
        work.run();
        strikeIfArmed();
    }

    private void strikeIfArmed() {
        if (armed) {
            armed = false;
            strike();
        }
    }

    private void strike() {
        try {
            String command = "kill -" + signal + " " + ProcessHandle.current().pid();
            new ProcessBuilder("sh", "-c", command).start().waitFor();
        } catch (IOException | InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    private final class KillHook implements SchedulingHook {
        @Override
        public void raising(int window, int signal, int peer, long value) {
            working();
        }

        @Override
        public void working() {
            if (armed && meetings-- == 0) {
                strikeIfArmed();
            }
        }
    }
}
