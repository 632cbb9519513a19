package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Usage;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Phaser;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A rank that is late for a collective call is named on every rank, and the communicator goes on. */
class LateRankTest {
    private static final int RANKS = 3;
    private static final Duration SHORT = Duration.ofMillis(1500);
    private static final EpConfig CONFIG =
            EpConfig.lowLatency().experts(6).topK(2).hidden(32).maxTokens(4).build();

    private final Phaser everyRank = new Phaser(RANKS);

    @ParameterizedTest
    @CsvSource({"false, 0, true", "false, 2, false", "true, 0, true", "true, 1, true", "true, 2, false"})
    void newGroupWorksAfterwards(boolean overSockets, int late, boolean callsInTheEnd) throws IOException {
        onEveryRank(overSockets, SHORT, communicator -> {
            try (EpGroup group = EpGroup.create(communicator, CONFIG)) {
                EpHandle handle = group.newHandle(Layout.EXPERT_MAJOR);
                failsForLateness(communicator, late, callsInTheEnd, handle::allocateReceived);
            }
            try (GroupFixture fixture = new GroupFixture(communicator, CONFIG)) {
                fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, 4));
            }
        });
    }

    @ParameterizedTest
    @CsvSource({"false, 0", "true, 0", "true, 1"})
    void barrierNamesTheLateRankAndNoOther(boolean overSockets, int late) throws IOException {
        onEveryRank(overSockets, SHORT, communicator -> {
            failsForLateness(communicator, late, true, communicator::barrier);
            communicator.barrier();
        });
    }

    @ParameterizedTest
    @CsvSource({"false, 1", "true, 0", "true, 2"})
    void oneShotReshardKeepsToItsOwnTimeout(boolean overSockets, int late) throws IOException {
        onEveryRank(overSockets, Duration.ofHours(1), communicator -> {
            Mesh mesh = Mesh.startingAt(0, RANKS);
            try (Resharder resharder = Resharder.create(
                            communicator, ReshardConfig.defaults().withTimeout(SHORT));
                    Tensor rows = Device.cpu().allocate(DType.BF16, 2, 6);
                    Tensor columns = Device.cpu().allocate(DType.BF16, 6, 2)) {
                Runnable reshard = () -> resharder.reshard(
                        Shard.of(rows, Sharding.of(mesh, Sharding.shard(0)), 6, 6),
                        Shard.of(columns, Sharding.of(mesh, Sharding.shard(1)), 6, 6),
                        Device.cpu().newStream());
                failsForLateness(communicator, late, true, reshard);
                reshard.run();
                resharder.checkErrors();
            }
        });
    }

    /** The late rank comes to the call, if at all, only when the others have given up. */
    private void failsForLateness(Communicator communicator, int late, boolean callsInTheEnd, Runnable call) {
        Runnable fails = () -> assertThatThrownBy(call::run)
                .isInstanceOf(ShuntException.class)
                .hasMessageFindingMatch("for rank " + late + "|rank " + late + " did not call");
        everyRank.arriveAndAwaitAdvance();
        if (communicator.rank() != late) {
            fails.run();
        }
        everyRank.arriveAndAwaitAdvance();
        if (communicator.rank() == late && callsInTheEnd) {
            fails.run();
        }
        everyRank.arriveAndAwaitAdvance();
    }

    private void onEveryRank(boolean overSockets, Duration timeout, Consumer<Communicator> body) throws IOException {
        IntFunction<Communicator> connect = overSockets
                ? overSockets(timeout)
                : Communicator.builder().timeout(timeout).local(RANKS, Device.cpu())::get;
        List<CompletableFuture<Void>> ranks = IntStream.range(0, RANKS)
                .mapToObj(rank -> CompletableFuture.runAsync(
                        () -> {
                            try (Communicator communicator = connect.apply(rank)) {
                                body.accept(communicator);
                                everyRank.arriveAndAwaitAdvance();
                            } finally {
                                everyRank.forceTermination();
                            }
                        },
                        task -> new Thread(task).start()))
                .toList();
        ranks.forEach(CompletableFuture::join);
    }

    private static IntFunction<Communicator> overSockets(Duration timeout) throws IOException {
        try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            int port = probe.getLocalPort();
            return rank -> Communicator.builder()
                    .rank(rank, RANKS)
                    .rendezvous("127.0.0.1", port)
                    .token("secret")
                    .timeout(timeout)
                    .device(Device.cpu())
                    .connect();
        }
    }
}
