package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.internal.Kernel;
import java.nio.ByteBuffer;

/** The arguments of a send's kernels, for its {@code complete}. Graphs let other calls come between the two. */
public final class SavedArguments {
    private static final int MOST_KERNELS = 2;
    private static final int MOST_BYTES = 1024;

    private final byte[][] structs = new byte[MOST_KERNELS][MOST_BYTES];

    public void save(int index, Kernel kernel) {
        ByteBuffer arguments = kernel.arguments();
        arguments.get(0, structs[index], 0, arguments.capacity());
    }

    public void restore(int index, Kernel kernel) {
        ByteBuffer arguments = kernel.arguments();
        arguments.put(0, structs[index], 0, arguments.capacity());
    }
}
