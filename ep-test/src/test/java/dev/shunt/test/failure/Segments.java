package dev.shunt.test.failure;

import java.io.File;
import java.util.Objects;
import java.util.Set;

/** The machine's shared memory, which a killed process must not leave behind. */
final class Segments {
    private Segments() {}

    static Set<String> now() {
        return Set.of(Objects.requireNonNullElse(new File("/dev/shm").list(), new String[0]));
    }
}
