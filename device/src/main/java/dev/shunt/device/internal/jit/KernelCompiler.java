package dev.shunt.device.internal.jit;

import dev.shunt.device.ShuntException;
import java.util.List;
import java.util.Map;

/** Turns CUDA C++ into machine code. */
public interface KernelCompiler {
    /**
     * All that decides what a compiler produces.
     *
     * @param headers the text of each file that can be included, by name
     * @param instance the kernel to instantiate
     */
    record Unit(String text, Map<String, String> headers, String instance, int architecture, List<String> options) {}

    String version();

    /** Throws a {@link ShuntException} with the compiler's log if it fails. */
    Binary compile(Unit unit);
}
