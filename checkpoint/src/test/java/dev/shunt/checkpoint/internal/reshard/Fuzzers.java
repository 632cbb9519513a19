package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.rank.RankFolder;
import dev.shunt.checkpoint.internal.rank.RankMetadata;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** For {@code ci/fuzz}: a file is read, or refused as bad input. Anything else that is thrown is a finding. */
public final class Fuzzers {
    private static final Path FOLDER = Path.of(System.getProperty("java.io.tmpdir"));
    private static final int DATA_BYTES = 64;

    private Fuzzers() {}

    /** The input is a header, with some data after it; or, if it is not JSON at all, the whole file. */
    public static final class Safetensors {
        private Safetensors() {}

        public static void fuzzerTestOneInput(byte[] input) throws IOException {
            ByteBuffer framed = ByteBuffer.allocate(Long.BYTES + input.length + DATA_BYTES)
                    .order(ByteOrder.LITTLE_ENDIAN)
                    .putLong(input.length)
                    .put(input);
            byte[] bytes = input.length > 0 && input[0] == '{' ? framed.array() : input;
            Path path = Files.write(FOLDER.resolve("fuzzed.safetensors"), bytes);
            unlessRefused(() -> {
                try (SafetensorsFile file = SafetensorsFile.open(path)) {
                    for (StoredTensor tensor : file.tensors().values()) {
                        if (tensor.bytes() < 0 || tensor.bytes() > bytes.length) {
                            throw new AssertionError("a tensor is larger than its file: " + tensor);
                        }
                        file.read(tensor, 0, (int) tensor.bytes());
                    }
                }
                Model.read(path);
            });
        }
    }

    public static final class ModelFile {
        private ModelFile() {}

        public static void fuzzerTestOneInput(byte[] input) throws IOException {
            place(Files.write(FOLDER.resolve("fuzzed-model.json"), input), seed("system"));
        }
    }

    public static final class SystemFile {
        private SystemFile() {}

        public static void fuzzerTestOneInput(byte[] input) throws IOException {
            place(seed("model"), Files.write(FOLDER.resolve("fuzzed-system.json"), input));
        }
    }

    public static final class RulesFile {
        private RulesFile() {}

        public static void fuzzerTestOneInput(byte[] input) throws IOException {
            Path file = Files.write(FOLDER.resolve("fuzzed-rules.json"), input);
            unlessRefused(() -> {
                Model model = Model.read(seed("model"));
                Roles roles = model.roles(Optional.empty(), UserRules.read(file));
                SystemConfig system = new SystemConfig(seed("system"), file, model, roles, false);
                model.tensors().forEach(tensor -> system.sliceOf(tensor, 0));
            });
        }
    }

    /** The input is what a rank file's metadata says of its one tensor. */
    public static final class RankEntry {
        private RankEntry() {}

        public static void fuzzerTestOneInput(byte[] input) throws IOException {
            Path folder = Files.createDirectories(FOLDER.resolve("fuzzed-ranks"));
            Map<String, String> metadata = RankMetadata.create(0, 1, Optional.empty(), UserRules.NONE, Map.of())
                    .entries();
            metadata.put("shunt.tensor.w", new String(input, StandardCharsets.UTF_8));
            StoredTensor tensor = StoredTensor.of("w", StoredType.U8, List.of(2L, 4L));
            SafetensorsOutput.replace(
                    folder.resolve(RankFolder.fileOf(0)),
                    SafetensorsHeader.layOut(List.of(tensor), metadata),
                    file -> file.write("w", 0, ByteBuffer.allocate(8)));
            unlessRefused(() -> {
                try (RankFolder ranks = RankFolder.open(folder).orElseThrow()) {
                    ranks.read("w", 0, ByteBuffer.allocate(8));
                }
            });
        }
    }

    private static Path seed(String kind) {
        return Path.of("checkpoint/src/test/resources/seeds", kind, "seed.json");
    }

    private static void place(Path modelFile, Path systemFile) {
        unlessRefused(() -> {
            Model model = Model.read(modelFile);
            SystemConfig system = new SystemConfig(systemFile, model);
            TensorReshard.of(model, system, Optional.of(Recipe.fp8(128, 128)), false, name -> true);
        });
    }

    // A subclass such as NumberFormatException would be the JDK's words, which name neither the file nor the rule.
    private static void unlessRefused(Runnable reading) {
        try {
            reading.run();
        } catch (IllegalArgumentException e) {
            if (!e.getStackTrace()[0].getClassName().startsWith("dev.shunt.")) {
                throw e;
            }
        }
    }
}
