package dev.shunt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.VarCharVector;
import org.apache.arrow.vector.complex.FixedSizeListVector;
import org.apache.arrow.vector.types.Types;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class ArrowTensorsTest {
    private final BufferAllocator allocator = new RootAllocator();

    @AfterEach
    void leavesNothingAllocated() {
        allocator.close();
    }

    @ParameterizedTest
    @EnumSource(DType.class)
    void everyTypeAndShapeSurvivesARoundTrip(DType dtype) {
        for (long[] shape : List.of(new long[] {5}, new long[] {0, 3}, new long[] {9, 3}, new long[] {2, 3, 1, 4})) {
            try (Tensor tensor = Device.cpu().allocate(dtype, shape);
                    FieldVector vector = ArrowTensors.vectorOf("x", tensor, allocator)) {
                Tensor view = ArrowTensors.view(vector);
                assertThat(view).hasToString(tensor.toString());
                assertThat(tensor.bytes() == 0 || view.address() == tensor.address())
                        .isTrue();
            }
        }
    }

    @Test
    void vectorSeesLaterWritesAndDescribesItsShape() {
        ByteBuffer memory = ByteBuffer.allocateDirect(32).order(ByteOrder.LITTLE_ENDIAN);
        try (FieldVector vector = ArrowTensors.vectorOf("x", Tensor.wrap(memory, DType.FP32, 2, 2, 2), allocator)) {
            memory.putFloat(20, 1.5f);
            assertThat(vector.getObject(1)).isEqualTo(List.of(0f, 1.5f, 0f, 0f));
            assertThat(vector.getField().getMetadata())
                    .containsEntry("ARROW:extension:name", "arrow.fixed_shape_tensor")
                    .containsEntry("ARROW:extension:metadata", "{\"shape\":[2, 2]}");
        }
    }

    @Test
    void listsThatArrowFilledAreViewedUnlessOneIsNull() {
        try (FixedSizeListVector lists = FixedSizeListVector.empty("x", 2, allocator)) {
            Float4Vector numbers = lists.<Float4Vector>addOrGetVector(
                            FieldType.nullable(Types.MinorType.FLOAT4.getType()))
                    .getVector();
            lists.allocateNew();
            IntStream.range(0, 6).forEach(index -> numbers.setSafe(index, index));
            IntStream.range(0, 3).forEach(lists::setNotNull);
            lists.setValueCount(3);
            assertThat(ArrowTensors.view(lists)).hasToString("FP32[3, 2]");
            assertThat(ArrowTensors.view(lists).address()).isEqualTo(numbers.getDataBufferAddress());

            numbers.setNull(4);
            assertThatThrownBy(() -> ArrowTensors.view(lists)).hasMessageContaining("no nulls");
        }
    }

    @Test
    void whatIsNotATensorIsRefused() {
        try (VarCharVector words = new VarCharVector("words", allocator)) {
            assertThatThrownBy(() -> ArrowTensors.view(words)).hasMessageContainingAll("plain numbers", "Utf8");
        }
        Tensor closed = Device.cpu().allocate(DType.FP32, 2);
        closed.close();
        assertThatThrownBy(() -> ArrowTensors.vectorOf("x", closed, allocator)).hasMessageContaining("open tensor");
    }
}
