package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A view ends with what it views, and memory outlasts the calls that use it. */
class OwnershipTest {
    // The C heap gives a block this large back to the system at once, so that touching it later is a crash.
    private static final long UNMAPPED_BYTES = 64 << 20;
    private static final int HIDDEN = 64;

    private final Device cpu = Device.cpu();
    private final Stream stream = cpu.newStream();

    @ParameterizedTest
    @ValueSource(strings = {"handle", "group", "communicator"})
    void countsEndWithWhatHoldsThem(String closed) {
        try (Communicator alone = Communicator.local(1, cpu).get(0)) {
            EpGroup group = EpGroup.create(alone, shape(EpConfig.highThroughput()));
            EpHandle handle = group.newHandle(Layout.FLAT);
            Tensor counts = handle.counts().expertCounts();
            Tensor part = counts.slice(0, 1);
            read(counts);

            switch (closed) {
                case "handle" -> handle.close();
                case "group" -> group.close();
                default -> ((Runnable) alone::close).run();
            }

            assertClosed(() -> read(counts));
            assertClosed(() -> read(part));
        }
    }

    @Test
    void registeredViewEndsWithTheMemoryUnderIt() {
        try (Communicator alone = Communicator.local(1, cpu).get(0)) {
            Tensor memory = cpu.allocate(DType.UINT8, UNMAPPED_BYTES);
            Tensor window = alone.register(memory.slice(0, 64));
            read(window);

            memory.close();

            assertClosed(() -> read(window));
            assertClosed(() -> alone.register(window));
        }
    }

    @Test
    void closingARegisteredViewLeavesTheMemoryOpen() {
        try (Communicator alone = Communicator.local(1, cpu).get(0);
                Tensor memory = cpu.allocate(DType.UINT8, 1)) {
            memory.copyFrom(ByteBuffer.wrap(new byte[] {7}), stream);
            Tensor window = alone.register(memory);

            window.close();

            assertClosed(() -> read(window));
            assertThat(read(memory).get(0)).isEqualTo((byte) 7);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void outputThatIsClosedWhileItsStepWaitsForAPeerIsFreedOnlyAfterwards(boolean inGraph) {
        Tensor memory = cpu.allocate(DType.BF16, UNMAPPED_BYTES / 2 / HIDDEN, HIDDEN);
        Tensor output = memory.slice(0, 4);
        CompletableFuture<Void> waiting = new CompletableFuture<>();
        new ThreadLauncher(List.of(cpu)).run(2, communicator -> {
            AtomicBoolean combining = new AtomicBoolean();
            CommunicatorImpl.of(communicator).setSchedulingHook(new SchedulingHook() {
                @Override
                public void idling() {
                    if (combining.get()) {
                        waiting.complete(null);
                    }
                }
            });
            try (GroupFixture fixture = new GroupFixture(communicator, shape(EpConfig.lowLatency()))) {
                Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
                step.run(fixture.randomBatch(1, 4));
                if (communicator.rank() == 1) {
                    waiting.orTimeout(10, TimeUnit.SECONDS).join();
                    memory.close();
                    step.combine(fixture.stream());
                    step.checkCombine();
                    return;
                }
                Runnable combine = () -> step.handle().combine(step.expertOutput(), output, fixture.stream());
                Graph graph = fixture.capture(combine);
                Runnable call = inGraph ? () -> graph.launch(fixture.stream()) : combine;
                combining.set(true);
                call.run();
                step.checkErrors();
                assertClosed(call);
            }
        });
    }

    private static EpConfig shape(EpConfig.Builder config) {
        return config.experts(4).topK(2).hidden(HIDDEN).maxTokens(4).build();
    }

    private ByteBuffer read(Tensor tensor) {
        ByteBuffer bytes = ByteBuffer.allocate((int) tensor.bytes());
        tensor.copyTo(bytes, stream);
        return bytes;
    }

    private static void assertClosed(Runnable use) {
        assertThatThrownBy(use::run)
                .isInstanceOfAny(IllegalStateException.class, IllegalArgumentException.class)
                .hasMessageFindingMatch("closed|must be open");
    }
}
