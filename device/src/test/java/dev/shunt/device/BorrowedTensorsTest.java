package dev.shunt.device;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.bytedeco.javacpp.FloatPointer;
import org.junit.jupiter.api.Test;

class BorrowedTensorsTest {
    @Test
    void bufferIsSeenFromItsPosition() {
        ByteBuffer buffer = ByteBuffer.allocateDirect(24)
                .order(ByteOrder.LITTLE_ENDIAN)
                .putInt(8, 7)
                .putInt(12, 9);
        Tensor tensor = Tensor.wrap(buffer.position(8).limit(16), DType.INT32, 2);
        assertThat(read(tensor).getLong()).isEqualTo(7 + (9L << 32));
        assertThat(buffer.position()).isEqualTo(8);
    }

    @Test
    void pointerIsSeenFromItsPosition() {
        try (FloatPointer pointer = new FloatPointer(1f, 2f, 3f)) {
            assertThat(read(Tensor.wrap(pointer.position(1), DType.FP32, 2)).getFloat(4))
                    .isEqualTo(3f);
            assertThatThrownBy(() -> Tensor.wrap(pointer, DType.FP32, 3)).hasMessageContaining("8 before its limit");
        }
    }

    @Test
    void unusableBufferIsRefused() {
        assertThatThrownBy(() -> Tensor.wrap(ByteBuffer.allocate(4), DType.FP32, 1))
                .hasMessageContaining("on the heap");
        assertThatThrownBy(() -> Tensor.wrap(ByteBuffer.allocateDirect(4).asReadOnlyBuffer(), DType.FP32, 1))
                .hasMessageContaining("read-only");
        assertThatThrownBy(() -> Tensor.wrap(ByteBuffer.allocateDirect(4), DType.FP32, 2))
                .hasMessageContaining("4 remaining");
    }

    private static ByteBuffer read(Tensor tensor) {
        ByteBuffer bytes = ByteBuffer.allocate((int) tensor.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        try (Stream stream = Device.cpu().newStream()) {
            tensor.copyTo(bytes, stream);
        }
        return bytes;
    }
}
