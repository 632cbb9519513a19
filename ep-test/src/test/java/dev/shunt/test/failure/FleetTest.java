package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.test.machines.FullRunOnly;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.reshard.ReshardFixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A trainer refits two replicas without a pause. Both are on another node, and each forwards to the other. */
@FullRunOnly
class FleetTest extends ElasticProcesses {
    private static final long LAST_VERSION = -1;

    FleetTest() throws IOException {
        nodeOf = rank -> Math.min(rank, 1);
    }

    @Override
    ProcessBuilder program() {
        return Jvm.of(
                FleetTest.class, List.of(), List.of(directory.resolve("stop").toString()));
    }

    @ParameterizedTest
    @CsvSource({"KILL, 12", "STOP, 5"})
    void replicaThatIsLostAtARandomMomentStopsNoOtherAndComesBack(String signal, int turns) throws Exception {
        deadlineMs = "4000";
        for (int rank = 0; rank < RANKS; rank++) {
            start(rank, "the secret");
        }
        Random random = new Random(turns);
        for (int turn = 0; turn < turns; turn++) {
            awaitLast("updated [1, 2]");
            Thread.sleep(random.nextInt(500));
            int victim = 1 + turn % 2;
            Instant lost = Instant.now();
            signal(victim, signal);
            awaitLast("updated [" + (3 - victim) + "]");
            System.out.println(signal + " held the others up for "
                    + Duration.between(lost, Instant.now()).toMillis() + " ms");
            if (signal.equals("STOP")) {
                signal(victim, "CONT");
            } else {
                processes[victim].waitFor();
                start(victim, "the secret");
            }
        }
        awaitLast("updated [1, 2]");
        Files.createFile(directory.resolve("stop"));
        for (Process process : processes) {
            assertThat(process.waitFor()).as(this::allOutput).isZero();
        }
    }

    private void awaitLast(String line) throws InterruptedException {
        while (!outputOf(0).endsWith(line + "\n")) {
            assertThat(processes[0].isAlive()).as(this::allOutput).isTrue();
            Thread.sleep(20);
        }
    }

    /** One rank, which checks every byte of every version that it is given. */
    public static void main(String[] arguments) {
        List<ReshardEntry> entries = IntStream.range(0, 4)
                .mapToObj(index -> ReshardFixtures.bf16("w" + index, 128, 512).changingBy(0.02))
                .map(tensor -> ReshardEntry.plain(
                        tensor.name(),
                        Side.from(0, tensor, DType.BF16, new int[] {1}, 0),
                        Side.from(1, tensor, DType.BF16, new int[] {2}, -1)))
                .toList();
        try (Communicator fleet =
                        Communicator.builder().device(Device.cpu()).elastic().connect();
                ReshardFixture fixture = new ReshardFixture(fleet, entries, ReshardFixture.Memory.PLAIN);
                Refitter refitter = fixture.addTo(Refitter.builder(fleet))
                        .config(ReshardConfig.defaults().withBuckets(2, 30_000))
                        .changesOnly(Refitter.Memory.DEVICE)
                        .build()) {
            fixture.poisonTargets();
            for (long version = 0; version != LAST_VERSION; ) {
                version = Files.exists(Path.of(arguments[0])) && fleet.rank() == 0 ? LAST_VERSION : version + 1;
                fixture.loadSources(version & 1);
                Refitter.Result result = fixture.refit(refitter, version);
                version = result.version();
                fixture.expectTargets(version & 1);
                System.out.println("updated " + result.updated());
            }
        }
    }
}
