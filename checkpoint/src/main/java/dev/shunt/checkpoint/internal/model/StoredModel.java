package dev.shunt.checkpoint.internal.model;

import static java.util.Objects.requireNonNull;

import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** A model's whole tensors, however they lie in files. Any thread may read. */
public interface StoredModel extends AutoCloseable {
    Path path();

    /** Those of a folder, by their paths from it. */
    List<String> files();

    List<StoredTensor> storedTensors();

    /** Nothing for a single file. */
    Optional<Architecture> architecture();

    /** Those that it was written with. */
    UserRules rules();

    /** That of its first file. */
    Map<String, String> metadata();

    /** The blocks that its configuration or metadata gives for a quantized tensor. It may have any one of them. */
    List<Recipe> statedBlocksOf(String name);

    /** Fills a buffer that is at position 0 with a tensor's bytes from {@code offset}. */
    void read(String name, long offset, ByteBuffer buffer);

    /** Refuses an output that is this model, is inside it, or holds any of it. */
    default void checkApartFrom(Path output) throws IOException {
        Path absolute = output.toAbsolutePath();
        Path parent = absolute.getParent();
        boolean exists = Files.exists(output);
        if (!exists && (parent == null || !Files.exists(parent))) {
            return;
        }
        Path real = exists
                ? output.toRealPath()
                : requireNonNull(parent).toRealPath().resolve(absolute.getFileName());
        boolean overlaps = real.startsWith(path().toRealPath()) || (exists && Files.isSameFile(path(), output));
        for (String file : files()) {
            overlaps |= path().resolve(file).toRealPath().startsWith(real);
        }
        if (overlaps || (Files.isDirectory(path()) && path().toRealPath().startsWith(real))) {
            throw new BadFileException(
                    output, "it is the input, or one of the two is inside the other; write somewhere else");
        }
    }

    @Override
    void close();
}
