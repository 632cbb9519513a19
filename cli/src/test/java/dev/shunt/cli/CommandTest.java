package dev.shunt.cli;

import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a fresh place for a command's input, and one for its output. */
abstract class CommandTest {
    static final String LAYER = "model.layers.0.";

    @TempDir
    Path directory;

    Path in;
    Path out;

    @BeforeEach
    void namePaths() {
        in = directory.resolve("in");
        out = directory.resolve("out put");
    }
}
