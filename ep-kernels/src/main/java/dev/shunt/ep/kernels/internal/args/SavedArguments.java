package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.internal.Kernel;
import org.jspecify.annotations.Nullable;

/** A send's kernels and their arguments, for its {@code complete}. Graphs let other calls come between the two. */
public final class SavedArguments {
    private static final int MOST_KERNELS = 2;
    private static final int MOST_BYTES = 1024;

    private final @Nullable Kernel[] kernels = new Kernel[MOST_KERNELS];
    private final byte[][] structs = new byte[MOST_KERNELS][MOST_BYTES];

    public void save(int index, @Nullable Kernel kernel) {
        kernels[index] = kernel;
        if (kernel != null) {
            kernel.arguments().get(0, structs[index], 0, kernel.arguments().capacity());
        }
    }

    /** Returns the kernel, if one was saved there. */
    public @Nullable Kernel restore(int index) {
        Kernel kernel = kernels[index];
        if (kernel != null) {
            kernel.arguments().put(0, structs[index], 0, kernel.arguments().capacity());
        }
        return kernel;
    }
}
