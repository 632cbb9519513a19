package dev.shunt.bench.file;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The Arrow files were written by pyarrow; see the README beside them. */
class RoutingFileTest {
    private static final Path FILES = Path.of("src/test/resources/routing");

    @ParameterizedTest
    @ValueSource(strings = {"fixed-int32.arrow", "lists-in-batches.arrow", "large-lists-with-null.arrows"})
    void arrowInAnyShapeGivesTheSameIds(String name) {
        expectTheIds(RoutingFile.read(FILES.resolve(name)));
    }

    @ParameterizedTest
    @CsvSource({"compressed.feather, it is compressed", "ragged.arrow, token 1 has 1", "floats.arrow, but has none"})
    void unusableArrowIsExplained(String name, String words) {
        assertThatThrownBy(() -> RoutingFile.read(FILES.resolve(name)))
                .isInstanceOf(BadFileException.class)
                .hasMessageContaining(words);
    }

    @Test
    void damagedArrowIsReadOrRefused(@TempDir Path folder) throws IOException {
        for (String name : List.of("fixed-int32.arrow", "large-lists-with-null.arrows")) {
            byte[] sound = Files.readAllBytes(FILES.resolve(name));
            for (int at = 0; at < sound.length; at += 7) {
                byte[] spoiled = sound.clone();
                spoiled[at] = 0x7f;
                for (byte[] bytes : List.of(spoiled, Arrays.copyOf(sound, at))) {
                    Path file = Files.write(folder.resolve("ids"), bytes);
                    assertThat(catchThrowable(() -> RoutingFile.read(file)))
                            .as(name + " at " + at)
                            .matches(thrown -> thrown == null || thrown instanceof BadFileException);
                }
            }
        }
    }

    @Test
    void safetensorsGivesItsOnlyOrItsUsuallyNamedTensor(@TempDir Path folder) {
        ByteBuffer ids = ByteBuffer.allocate(12).order(ByteOrder.LITTLE_ENDIAN);
        ids.asShortBuffer().put(new short[] {0, 5, 300, -1, 2, 1});
        SafetensorsWriter writer =
                new SafetensorsWriter().add("ids", StoredType.I16, List.of(1L, 3L, 2L), List.of(ids));
        Path file = folder.resolve("recorded ids");
        writer.write(file);
        expectTheIds(RoutingFile.read(file));

        writer.add("unsigned", StoredType.U16, List.of(3L, 2L), List.of(ids)).write(file);
        assertThatThrownBy(() -> RoutingFile.read(file)).hasMessageContainingAll("topk_idx", "unsigned");
        writer.add("TopK_Idx", StoredType.U16, List.of(3L, 2L), List.of(ids)).write(file);
        assertThatThrownBy(() -> RoutingFile.read(file)).hasMessageContaining("token 1 has expert id 65535");
    }

    private static void expectTheIds(RecordedIds routing) {
        assertThat(routing.experts()).isEqualTo(301);
        assertThat(LongStream.range(0, 4).mapToObj(routing::idsOf))
                .containsExactly(new long[] {0, 5}, new long[] {300, -1}, new long[] {2, 1}, new long[] {0, 5});
    }
}
