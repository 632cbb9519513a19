package dev.shunt.device;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.sun.jna.Callback;
import com.sun.jna.CallbackReference;
import com.sun.jna.Memory;
import com.sun.jna.Pointer;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** The offsets and codes here are those of {@code dlpack.h}, version 1.3. */
class DlPackTest {
    private static final int TENSOR = 32;
    private final Memory data = new Memory(256);
    private final Memory lengths = new Memory(64);
    private final Memory managed = new Memory(80);
    private final List<Long> deleted = new ArrayList<>();
    private final Deleter deleter = self -> deleted.add(Pointer.nativeValue(self));

    public interface Deleter extends Callback {
        void invoke(Pointer self);
    }

    /** A BF16 [3, 1, 4], 16 bytes into its data. */
    @BeforeEach
    void describe() {
        lengths.write(0, new long[] {3, 1, 4, 4, 99, 1}, 0, 6);
        managed.clear();
        managed.setInt(0, 1);
        managed.setPointer(16, CallbackReference.getFunctionPointer(deleter));
        managed.setPointer(TENSOR, data);
        managed.write(TENSOR + 8, new int[] {1, 0, 3, 4 | 16 << 8 | 1 << 16}, 0, 4);
        managed.setPointer(TENSOR + 24, lengths);
        managed.setPointer(TENSOR + 32, lengths.share(24));
        managed.setLong(TENSOR + 40, 16);
    }

    @Test
    void adoptedTensorIsDeletedOnceWhenClosed() {
        Tensor tensor = DlPack.adopt(Pointer.nativeValue(managed));
        assertThat(tensor).hasToString("BF16[3, 1, 4]");
        assertThat(tensor.address()).isEqualTo(Pointer.nativeValue(data) + 16);
        assertThat(deleted).isEmpty();
        tensor.close();
        tensor.close();
        assertThat(deleted).containsExactly(Pointer.nativeValue(managed));
    }

    @ParameterizedTest
    @CsvSource({
        "0, 2, major version is 2",
        "40, 10, device type is 10",
        "48, 9, at most 8",
        "48, -1, at most 8",
        "52, 81925, code 5",
        "72, 1, multiple of 2"
    })
    void unusableTensorIsRefusedAndStaysTheCallers(int offset, int value, String words) {
        managed.setInt(offset, value);
        assertThatThrownBy(() -> DlPack.adopt(Pointer.nativeValue(managed)))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining(words);
        assertThat(deleted).isEmpty();
    }

    @Test
    void stridedTensorAndNullAreRefused() {
        lengths.setLong(24, 8);
        assertThatThrownBy(() -> DlPack.adopt(Pointer.nativeValue(managed))).hasMessageContaining("contiguous");
        assertThatThrownBy(() -> DlPack.adopt(0)).hasMessageContaining("address 0x0");
    }

    @Test
    void legacyStructStartsWithItsTensor() {
        Tensor tensor = Tensor.wrap(Pointer.nativeValue(data), DType.E4M3, 2, 5);
        Pointer exported = new Pointer(DlPack.exportLegacy(tensor, Device.cpu()));
        assertThat(exported.getLong(0)).isEqualTo(tensor.address());
        assertThat(exported.getIntArray(8, 4)).containsExactly(1, 0, 2, 10 | 8 << 8 | 1 << 16);
        assertThat(exported.getPointer(24).getLongArray(0, 2)).containsExactly(2, 5);
        assertThat(exported.getPointer(32).getLongArray(0, 2)).containsExactly(5, 1);
        assertThat(exported.getPointer(56)).isNotNull();
        DlPack.adoptLegacy(Pointer.nativeValue(exported)).close();
    }

    @ParameterizedTest
    @EnumSource(DType.class)
    void everyTypeAndShapeSurvivesARoundTrip(DType dtype) {
        for (long[] shape : List.of(new long[0], new long[] {0, 3}, new long[] {2, 3, 1})) {
            try (Tensor tensor = Device.cpu().allocate(dtype, shape);
                    Tensor again = DlPack.adopt(DlPack.export(tensor, Device.cpu()))) {
                assertThat(again).hasToString(tensor.toString());
                assertThat(again.address()).isEqualTo(tensor.address());
            }
        }
    }
}
