package dev.shunt.device;

import dev.shunt.device.internal.Recording;

/** Captured work. Addresses and shapes are fixed; the contents of its tensors are read anew by each launch. */
public sealed interface Graph extends AutoCloseable permits Recording {
    /**
     * Enqueues the work once more. Allocates nothing and does not block on a GPU.
     *
     * @throws IllegalStateException if a tensor, group or plan that it uses has been closed. Nothing checks that for a
     *     graph that another framework captured, which must then not run again
     */
    void launch(Stream stream);

    @Override
    void close();
}
