package dev.shunt.comm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Function;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class CommunicatorTest {
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private List<Communicator> ranks = Communicator.local(3, Device.cpu());

    @AfterEach
    void close() {
        threads.shutdownNow();
        ranks.forEach(Communicator::close);
    }

    @Test
    void rankThatNeverCallsIsNamed() {
        ranks = Communicator.builder().timeout(Duration.ofMillis(100)).local(2, Device.cpu());

        assertThatThrownBy(ranks.get(0)::barrier)
                .hasMessage("rank 0: barrier waited 100 ms for rank 1; it has died or did not call barrier");
        assertThatThrownBy(ranks.get(1)::barrier).hasMessageContaining("on rank 0 barrier waited 100 ms");
    }

    @Test
    void rankThatClosesEndsTheOthersWaitAtOnce() {
        ranks.get(1).close();

        assertThatThrownBy(ranks.get(0)::barrier).hasMessageContaining("rank 1 has closed its communicator");
        assertThatThrownBy(ranks.get(1)::barrier).hasMessageContaining("needs an open communicator");
    }

    @Test
    void abortEndsAWaitFromAnotherThread() {
        Future<?> waiting = threads.submit(ranks.get(0)::barrier);
        ranks.get(0).abort();

        assertThatThrownBy(waiting::get).hasMessageContaining("rank 0 was aborted");
    }

    @Test
    void differentCollectivesAreNamedOnEveryRank() {
        List<Future<Tensor>> calls = onAll(rank -> {
            if (rank.rank() == 2) {
                rank.barrier();
            }
            return rank.allocate(DType.UINT8, 1);
        });

        calls.forEach(call ->
                assertThatThrownBy(call::get).hasMessageContaining("rank 0 has allocate, but rank 2 has barrier"));
    }

    @Test
    void allocationThatFailsOnOneRankFailsOnAllAndTheNextWorks() throws Exception {
        List<Future<Tensor>> calls = onAll(rank -> rank.allocate(DType.UINT8, rank.rank() == 1 ? 1L << 60 : 8));

        calls.forEach(call -> assertThatThrownBy(call::get).hasMessageContaining("out of host memory"));
        assertThatThrownBy(calls.get(0)::get).hasMessageContaining("failed on rank 1");
        for (Future<Tensor> call : onAll(rank -> rank.allocate(DType.UINT8, rank.rank()))) {
            call.get().close();
        }
    }

    @Test
    void fullHeapInOneRanksStepFailsOnAllAndTheNextCallWorks() throws Exception {
        List<Future<long[]>> calls = onAll(rank -> CommunicatorImpl.of(rank)
                .collectives()
                .together("set-up", () -> new long[rank.rank() == 1 ? Integer.MAX_VALUE : 1]));

        assertThatThrownBy(calls.get(1)::get).hasCauseInstanceOf(OutOfMemoryError.class);
        assertThatThrownBy(calls.get(0)::get).hasMessageContaining("set-up failed on rank 1");
        assertThatThrownBy(calls.get(2)::get).hasMessageContaining("set-up failed on rank 1");
        for (Future<Tensor> call : onAll(rank -> rank.allocate(DType.UINT8, 8))) {
            call.get().close();
        }
    }

    @Test
    void windowOffsetMeansTheSameByteToEveryRankEvenWhenTheyCloseWindowsAtDifferentTimes() throws Exception {
        List<Future<Tensor>> first = onAll(rank -> rank.allocate(DType.UINT8, 64));
        first.get(1).get();
        first.get(2).get();
        first.get(0).get().close();
        List<Future<Tensor>> second = onAll(rank -> rank.allocate(DType.UINT8, 64));
        second.get(1).get();
        second.get(2).get();
        Tensor part = second.get(0).get().slice(16, 32);

        long windowOffset = CommunicatorImpl.of(ranks.get(0)).windows().windowOffsetOf(part);
        assertThat(CommunicatorImpl.of(ranks.get(2)).windows().resolve(0, windowOffset))
                .isEqualTo(part.address());
        assertThat(CommunicatorImpl.of(ranks.get(0))
                        .windows()
                        .windowOffsetOf(Tensor.wrap(part.address(), DType.UINT8, 49)))
                .isEqualTo(WindowTable.NO_WINDOW);
    }

    @Test
    void closingACommunicatorClosesItsTensors() {
        Communicator alone = Communicator.local(1, Device.cpu()).get(0);
        Tensor tensor = alone.allocate(DType.UINT8, 1);
        alone.close();

        assertThatThrownBy(
                        () -> tensor.copyTo(ByteBuffer.allocate(1), Device.cpu().newStream()))
                .hasMessageContaining("closed");
        tensor.close();
    }

    private <T> List<Future<T>> onAll(Function<Communicator, T> call) {
        return ranks.stream()
                .map(rank -> threads.submit(() -> call.apply(rank)))
                .toList();
    }
}
