package dev.shunt.device.internal;

import java.nio.ByteBuffer;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * One kernel, for every backend.
 *
 * @param source what a GPU compiles
 * @param threads the size of a block
 * @param argumentBytes the size of the one struct that the kernel takes
 * @param hostTwin makes the code that the host runs instead, on the same struct
 */
public record KernelSpec(
        KernelSource source, int threads, int argumentBytes, Supplier<Consumer<ByteBuffer>> hostTwin) {}
