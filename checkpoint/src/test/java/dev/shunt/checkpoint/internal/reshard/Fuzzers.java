package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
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
