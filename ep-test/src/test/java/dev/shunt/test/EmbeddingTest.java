package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.cli.Shunt;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

class EmbeddingTest {
    private static final EpConfig CONFIG =
            EpConfig.lowLatency().experts(8).topK(2).hidden(64).maxTokens(4).build();

    @Test
    void stagingComesFromTheCallersAllocatorAndAllOfItGoesBack() {
        Map<Long, Tensor> zeroCopy = new ConcurrentHashMap<>();
        Communicator.Allocator allocator = new Communicator.Allocator() {
            @Override
            public long allocate(long bytes) {
                Tensor memory = Device.cpu().allocate(DType.UINT8, bytes);
                zeroCopy.put(memory.address(), memory);
                return memory.address();
            }

            @Override
            public void free(long address, long bytes) {
                assertThat(zeroCopy.get(address).bytes()).isEqualTo(bytes);
                zeroCopy.remove(address).close();
            }
        };

        new ThreadLauncher(List.of(Device.cpu()), Communicator.builder().allocator(allocator)).run(2, communicator -> {
            try (GroupFixture fixture = new GroupFixture(communicator, CONFIG)) {
                fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withWindows(Windows.ALL))
                        .run(fixture.randomBatch(1, 4));
                assertThat(zeroCopy.values().stream().mapToLong(Tensor::bytes).sum())
                        .isGreaterThan(2 * fixture.group().stagingBytes());
            }
        });

        assertThat(zeroCopy).isEmpty();
    }

    @Test
    void namedTransportThatCannotStartIsAnErrorOnEveryRank() {
        Communicator.Builder builder = Communicator.builder().ranksPerNode(1).variable("SHUNT_TRANSPORT", "NCCL");

        new ThreadLauncher(List.of(Device.cpu()), builder)
                .run(2, communicator -> assertThatThrownBy(() -> EpGroup.create(communicator, CONFIG))
                        .hasMessageContaining("nccl cannot start on rank 0: it moves only GPU memory"));
        assertThatThrownBy(() -> builder.variable("SHUNT_TRANSPORT", "ib").local(1, Device.cpu()))
                .hasMessageContaining("SHUNT_TRANSPORT must be");
    }

    @Test
    void doctorSaysWhyEachTransportWouldNotBeUsedAndMeasuresEachPath() {
        StringWriter out = new StringWriter();
        String[] arguments = {"doctor", "--device", "cpu", "--ranks", "3", "--ranks-per-node", "2"};

        assertThat(Commands.run(new Shunt(), new PrintWriter(out), new PrintWriter(new StringWriter()), arguments))
                .isZero();
        assertThat(out.toString())
                .containsPattern("nccl +no: it moves only GPU memory")
                .containsPattern("rank 0 to 1 +[0-9.]+ GB/s over the same process")
                .containsPattern("rank 0 to 2 +[0-9.]+ GB/s over (tcp|verbs)");
    }

    @Test
    void closingFromAnotherThreadEndsAWaitBeforeItFreesAnything() throws Exception {
        List<Communicator> ranks =
                Communicator.builder().timeout(Duration.ofHours(1)).local(2, Device.cpu());
        EpConfig config = EpConfig.lowLatency()
                .experts(4)
                .topK(2)
                .hidden(4096)
                .maxTokens(64)
                .build();
        CountDownLatch waiting = new CountDownLatch(1);
        CommunicatorImpl.of(ranks.get(0)).setSchedulingHook(new SchedulingHook() {
            @Override
            public void idling() {
                waiting.countDown();
            }
        });
        ExecutorService threads = Executors.newCachedThreadPool();
        List<Future<?>> ends = new ArrayList<>();
        ranks.forEach(rank -> ends.add(threads.submit(() -> {
            try (GroupFixture fixture = new GroupFixture(rank, config)) {
                Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
                if (rank.rank() == 0) {
                    step.run(fixture.randomBatch(1, 64));
                }
            }
        })));
        waiting.await();
        ranks.forEach(Communicator::close);
        assertThatThrownBy(ends.get(0)::get).hasMessageFindingMatch("closed by another thread|needs an open");
        threads.shutdown();
    }
}
