package dev.shunt.device;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.device.internal.cuda.CudaLibraries;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;
import org.junit.jupiter.api.Test;

class TensorTest {
    private final Device cpu = Device.cpu();

    @Test
    void sliceViewsTheSameMemory() {
        try (Tensor tensor = cpu.allocate(DType.UINT8, 3, 2);
                Stream stream = cpu.newStream()) {
            tensor.copyFrom(ByteBuffer.wrap(new byte[] {9, 1, 2, 3, 4, 5, 6}, 1, 6), stream);
            ByteBuffer row = ByteBuffer.allocateDirect(2);
            tensor.slice(1, 2).copyTo(row, stream);

            assertThat(row).isEqualTo(ByteBuffer.wrap(new byte[] {3, 4}));
            assertThat(tensor.slice(3, 3).shape()).containsExactly(0, 2);
        }
    }

    @Test
    void sliceOfColumnsKeepsItsStrideAndCopiesOnlyItsOwnElements() {
        try (Tensor wide = cpu.allocate(DType.BF16, 3, 10);
                Stream stream = cpu.newStream()) {
            Tensor narrow = wide.sliceColumns(2, 6);

            assertThat(narrow.shape()).containsExactly(3, 4);
            assertThat(narrow.slice(1, 3).address()).isEqualTo(wide.address() + 2 * (10 + 2));
            assertThatThrownBy(() -> wide.sliceColumns(4, 11)).hasMessageContaining("11");

            byte[] ones = new byte[24];
            Arrays.fill(ones, (byte) 1);
            wide.copyFrom(ByteBuffer.allocate(60), stream);
            narrow.copyFrom(ByteBuffer.wrap(ones), stream);
            ByteBuffer all = ByteBuffer.allocate(60);
            wide.copyTo(all, stream);
            for (int at = 0; at < 60; at++) {
                assertThat(all.get(at)).isEqualTo((byte) (at % 20 >= 4 && at % 20 < 12 ? 1 : 0));
            }
            assertThatThrownBy(() -> narrow.copyTo(ByteBuffer.allocate(60), stream))
                    .isInstanceOf(IllegalArgumentException.class);
        }
    }

    @Test
    void runsMayCrossAGibibyteBoundaryAndOffsetsPassFourOfThem() {
        try (Tensor large = cpu.allocate(DType.UINT8, 6L << 30);
                Stream stream = cpu.newStream()) {
            long boundary = (5L << 30) - (large.address() & ((1 << 30) - 1));
            byte[] written = new byte[3 * 4096];
            new Random(1).nextBytes(written);
            large.slice(boundary - 4096, boundary + 8192).copyFrom(ByteBuffer.wrap(written), stream);
            ByteBuffer tail = ByteBuffer.allocate(4096);
            large.slice(boundary + 4096, boundary + 8192).copyTo(tail, stream);

            assertThat(tail).isEqualTo(ByteBuffer.wrap(written, 8192, 4096));
        }
    }

    @Test
    void impossibleTensorsAreRefused() {
        assertThatThrownBy(() -> Tensor.wrap(0, DType.FP32, 1)).hasMessageContaining("positive address");
        assertThatThrownBy(() -> Tensor.wrap(4098, DType.FP32, 1)).hasMessageContaining("multiple of 4");
        assertThatThrownBy(() -> cpu.allocate(DType.FP32, 2, -1)).hasMessageContaining("none negative");
        assertThatThrownBy(() -> cpu.allocate(DType.FP32, 1L << 40, 1L << 40)).hasMessageContaining("2^63");
        assertThatThrownBy(() -> cpu.allocate(DType.UINT8, 1L << 60))
                .isInstanceOf(ShuntException.class)
                .hasMessageContaining("out of host memory");
        assertThat(Tensor.wrap(0, DType.FP32, 0, 8).bytes()).isZero();
    }

    @Test
    void closedMemoryIsNeverTouchedEvenThroughAView() {
        Tensor tensor = cpu.allocate(DType.INT32, 4);
        Tensor view = tensor.slice(0, 1);
        tensor.close();
        tensor.close();

        assertThatThrownBy(() -> view.copyTo(ByteBuffer.allocate(4), cpu.newStream()))
                .isInstanceOf(IllegalStateException.class);
    }

    @Test
    void bufferOfAnotherSizeIsRefused() {
        try (Tensor tensor = cpu.allocate(DType.INT32, 4)) {
            assertThatThrownBy(() -> tensor.copyFrom(ByteBuffer.allocate(15), cpu.newStream()))
                    .hasMessageContainingAll("16 bytes", "15 remaining");
        }
    }

    @Test
    void failedCaptureLeavesTheStreamUsable() {
        try (Stream stream = cpu.newStream()) {
            assertThatThrownBy(() -> stream.capture(stream::synchronize)).hasMessageContaining("being captured");
            stream.synchronize();
        }
    }

    @Test
    void withNoDriverAutoIsTheHostAndCudaSaysWhy() {
        assumeTrue(!CudaLibraries.hasDriver(), "it needs a machine with no NVIDIA driver");

        assertThat(Device.auto()).isSameAs(cpu);
        assertThatThrownBy(() -> Device.cuda(0))
                .isInstanceOf(ShuntException.class)
                .hasMessageContaining("no NVIDIA driver");
    }
}
