package dev.shunt.device.internal;

import java.nio.ByteBuffer;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * One kernel, for every backend.
 *
 * @param source what a GPU compiles
 * @param threads the size of a block
 * @param startsEarly whether it calls {@code awaitEarlierKernels}, and so may be launched before they have ended
 * @param argumentBytes the size of the one struct that the kernel takes
 * @param hostKernel makes the code that the host runs instead, on the same struct
 */
public record KernelSpec(
        KernelSource source,
        int threads,
        boolean startsEarly,
        int argumentBytes,
        Supplier<Consumer<ByteBuffer>> hostKernel) {}
