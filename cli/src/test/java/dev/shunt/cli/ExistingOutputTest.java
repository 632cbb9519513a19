package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.INDEX;
import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.json;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.Fixtures.tinyModel;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What {@code shunt quantize} does to the files that its output folder already holds. */
class ExistingOutputTest {
    private Path in;
    private Path out;

    @BeforeEach
    void makeFolders(@TempDir Path directory) throws IOException {
        in = Files.createDirectory(directory.resolve("in"));
        out = Files.createDirectory(directory.resolve("out"));
    }

    @Test
    void onlyFilesOfTheSameNameAreReplaced() throws IOException {
        write(tinyModel(in), "assets/logo.txt", "new");
        List<String> theirs = List.of(
                "adapter-00001-of-00002.safetensors",
                "model-00009-of-00009.safetensors",
                "other.safetensors.index.json",
                "assets/mine.txt",
                "assets/deep/mine.txt",
                "notes.txt");
        for (String name : theirs) {
            write(out, name, "theirs");
        }
        write(out, "assets/logo.txt", "old");
        write(out, "config.json", "old");
        write(out, INDEX, "not JSON");
        quantize().assertSucceeded();

        theirs.forEach(name -> assertThat(out.resolve(name)).hasContent("theirs"));
        assertThat(out.resolve("assets/logo.txt")).hasContent("new");
        assertThat(json(out.resolve("config.json")).has("quantization_config")).isTrue();
    }

    @Test
    void shardsGoWithTheIndexThatListedThem() throws IOException {
        tinyModel(in);
        write(out, "model-00009-of-00009.safetensors", "old");
        write(out, "notes.txt", "theirs");
        write(out, INDEX, "{\"weight_map\": {\"a\": \"model-00009-of-00009.safetensors\", \"b\": \"notes.txt\"}}");
        quantize().assertSucceeded();

        assertThat(out.resolve("model-00009-of-00009.safetensors")).doesNotExist();
        assertThat(out.resolve("notes.txt")).hasContent("theirs");
    }

    @ParameterizedTest
    @CsvSource({
        ", model.safetensors, would be loaded",
        "model.safetensors, model.safetensors.index.json, would be loaded",
        "model.safetensors, other.safetensors.index.json, would be loaded",
        "weights.safetensors, adapter.safetensors, would be loaded",
        ", assets, a folder of this file's name",
        ", config.json/mine.txt, a file of this folder's name"
    })
    void leftoverInTheWayIsNamedAndNothingChanges(String onlyShard, String leftover, String cause) throws IOException {
        if (onlyShard == null) {
            write(tinyModel(in), "assets/logo.txt", "new");
        } else {
            new SafetensorsWriter()
                    .add("w", StoredType.F32, List.of(1L, 2L), floats(1, 2))
                    .write(in.resolve(onlyShard));
        }
        write(out, leftover, "theirs");

        quantize().assertRefused(out.resolve(Path.of(leftover).getName(0)).toString(), cause);
        assertThat(out.toFile().list()).hasSize(1);
        assertThat(out.resolve(leftover)).hasContent("theirs");
    }

    private Fixtures.Outcome quantize() {
        return shunt("quantize", in, out, "--recipe", "fp8");
    }

    private static void write(Path folder, String name, String text) throws IOException {
        Files.createDirectories(folder.resolve(name).getParent());
        Files.writeString(folder.resolve(name), text);
    }
}
