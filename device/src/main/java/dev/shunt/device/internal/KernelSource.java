package dev.shunt.device.internal;

import java.util.List;

/**
 * An instance of a kernel template.
 *
 * @param header the file of the bundle that defines it
 * @param instance its C++ name, with template arguments
 * @param facts what Java assumes of the C++ side; compilation fails if one is false
 */
public record KernelSource(String header, String instance, List<Fact> facts) {
    /** A C++ constant expression, and the value that Java takes it to have. */
    public record Fact(String expression, long value) {}
}
