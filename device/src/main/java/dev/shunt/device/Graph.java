package dev.shunt.device;

import dev.shunt.device.internal.BackendGraph;

/** Captured work. Addresses and shapes are fixed; the contents of its tensors are read anew by each launch. */
public sealed interface Graph extends AutoCloseable permits BackendGraph {
    /**
     * Enqueues the work once more.
     *
     * @throws IllegalStateException if a tensor, handle, group or plan that it uses has been closed. Nothing checks
     *     that for a graph that another framework captured, which must then not run again
     * @apiNote Every rank launches a graph of its steps. It neither synchronizes with a GPU nor allocates.
     */
    void launch(Stream stream);

    /**
     * Frees the graph, and nothing that it uses.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    void close();
}
