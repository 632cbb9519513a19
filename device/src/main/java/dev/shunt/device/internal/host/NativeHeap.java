package dev.shunt.device.internal.host;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.environment.NativeLibraries;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.Pointer;

/** The C heap. Not {@code new Pointer(n)}: that takes a global lock, may collect garbage, and has a ceiling. */
public final class NativeHeap {
    private NativeHeap() {}

    /** Zeroed memory, whose pages the system provides as they are first touched. */
    public static Allocation allocate(long bytes) {
        Pointer block;
        try {
            block = Pointer.calloc(1, bytes + Backend.ALIGNMENT);
        } catch (LinkageError e) {
            throw NativeLibraries.explain(
                    whyNotLoaded(e),
                    "cannot load JavaCPP's native library; Shunt needs Linux on x86-64 or arm64, and its jar for that");
        }
        if (block == null || block.isNull()) {
            throw new ShuntException("out of host memory: cannot allocate " + Sizes.describe(bytes));
        }
        long address = Sizes.roundUp(block.address(), Backend.ALIGNMENT);
        HostMemory.prepare(address, bytes);
        return new Allocation(address, bytes, () -> Pointer.free(block));
    }

    // Pointer swallows the error of its first load.
    private static LinkageError whyNotLoaded(LinkageError symptom) {
        try {
            Loader.load(Pointer.class);
            return symptom;
        } catch (LinkageError cause) {
            return cause;
        }
    }

    /** Zeroed memory for a call's structs and results. */
    public static Pointer scratch(long bytes, Cleanup owner) {
        return pointerTo(owner.add(allocate(bytes), Allocation::release).address());
    }

    /** A JavaCPP pointer to {@code address}, owning nothing. */
    public static Pointer pointerTo(long address) {
        return new Address(address);
    }

    /** Where a direct buffer starts. */
    public static long addressOf(ByteBuffer direct) {
        return new Pointer(direct).address();
    }

    static ByteBuffer view(long address, int bytes) {
        return new Address(address).capacity(bytes).asByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
    }

    private static final class Address extends Pointer {
        Address(long value) {
            address = value;
        }
    }
}
