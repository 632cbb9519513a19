package dev.shunt.device.internal.host;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.atomic.AtomicReferenceArray;
import org.bytedeco.javacpp.Pointer;
import org.jspecify.annotations.Nullable;

/**
 * Reads and writes native memory by address, allocating nothing.
 *
 * <p>The address space is covered by buffers that start 1 GiB apart and are 2 GiB long, so any run of up to 1 GiB
 * lies inside one of them.
 */
public final class HostMemory {
    private static final int VIEW_SHIFT = 30;
    private static final int MAX_RUN_BYTES = (1 << VIEW_SHIFT) - 1;
    private static final int ADDRESS_BITS = 48;

    // A buffer cannot start at address 0, and nothing is mapped in the first page.
    private static final long ORIGIN = 4096;

    private static final AtomicReferenceArray<@Nullable ByteBuffer> VIEWS =
            new AtomicReferenceArray<>(1 << (ADDRESS_BITS - VIEW_SHIFT));
    private static final byte[] ZEROS = new byte[4096];
    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    private static final VarHandle INTS = MethodHandles.byteBufferViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);

    private HostMemory() {}

    /** Whether these bytes could be memory of this process at all. */
    public static boolean isAddressable(long address, long bytes) {
        return address >= ORIGIN && address + bytes <= 1L << ADDRESS_BITS;
    }

    /** Makes the buffers over a range now, so that no later access has to. */
    public static void prepare(long address, long bytes) {
        for (long at = address; at < address + bytes; at += MAX_RUN_BYTES) {
            viewOf(at);
        }
        viewOf(address + bytes);
    }

    /** The buffer that holds {@code address} at {@link #indexOf}, and the GiB after it. Use absolute accesses only. */
    public static ByteBuffer viewOf(long address) {
        int slot = (int) ((address - ORIGIN) >>> VIEW_SHIFT);
        ByteBuffer view = VIEWS.get(slot);
        if (view == null) {
            view = NativeHeap.view(ORIGIN + ((long) slot << VIEW_SHIFT), Integer.MAX_VALUE);
            VIEWS.set(slot, view);
        }
        return view;
    }

    public static int indexOf(long address) {
        return (int) (address - ORIGIN) & MAX_RUN_BYTES;
    }

    /** A buffer of its own over less than 1 GiB. */
    public static ByteBuffer slice(long address, int bytes) {
        return viewOf(address).slice(indexOf(address), bytes);
    }

    public static short getShort(long address) {
        return viewOf(address).getShort(indexOf(address));
    }

    public static void putShort(long address, short value) {
        viewOf(address).putShort(indexOf(address), value);
    }

    public static int getInt(long address) {
        return viewOf(address).getInt(indexOf(address));
    }

    public static void putInt(long address, int value) {
        viewOf(address).putInt(indexOf(address), value);
    }

    public static float getFloat(long address) {
        return viewOf(address).getFloat(indexOf(address));
    }

    public static void putFloat(long address, float value) {
        viewOf(address).putFloat(indexOf(address), value);
    }

    public static long getLong(long address) {
        return viewOf(address).getLong(indexOf(address));
    }

    public static void putLong(long address, long value) {
        viewOf(address).putLong(indexOf(address), value);
    }

    public static long loadAcquire(long address) {
        return (long) LONGS.getAcquire(viewOf(address), indexOf(address));
    }

    public static void storeRelease(long address, long value) {
        LONGS.setRelease(viewOf(address), indexOf(address), value);
    }

    public static int loadIntAcquire(long address) {
        return (int) INTS.getAcquire(viewOf(address), indexOf(address));
    }

    public static void storeIntRelease(long address, int value) {
        INTS.setRelease(viewOf(address), indexOf(address), value);
    }

    public static boolean compareAndSet(long address, long expected, long value) {
        return LONGS.compareAndSet(viewOf(address), indexOf(address), expected, value);
    }

    /** Copies between ranges that do not overlap. */
    public static void copy(long from, long to, long bytes) {
        for (long done = 0; done < bytes; done += MAX_RUN_BYTES) {
            int run = (int) Math.min(bytes - done, MAX_RUN_BYTES);
            viewOf(to + done).put(indexOf(to + done), viewOf(from + done), indexOf(from + done), run);
        }
    }

    public static void fill(long address, long bytes, byte value) {
        if (bytes > 0) {
            Pointer.memset(NativeHeap.pointerTo(address), value, bytes);
        }
    }

    /** Fills with zeros. Unlike {@link #fill}, it allocates nothing. */
    public static void clear(long address, long bytes) {
        for (long done = 0; done < bytes; done += ZEROS.length) {
            viewOf(address + done).put(indexOf(address + done), ZEROS, 0, (int) Math.min(bytes - done, ZEROS.length));
        }
    }

    /** Writes the remaining bytes of {@code source}, leaving its position alone. */
    public static void write(long address, ByteBuffer source) {
        for (long done = 0; done < source.remaining(); done += MAX_RUN_BYTES) {
            int run = (int) Math.min(source.remaining() - done, MAX_RUN_BYTES);
            viewOf(address + done).put(indexOf(address + done), source, source.position() + (int) done, run);
        }
    }

    /** Fills the remaining bytes of {@code target}, leaving its position alone. */
    public static void read(long address, ByteBuffer target) {
        for (long done = 0; done < target.remaining(); done += MAX_RUN_BYTES) {
            int run = (int) Math.min(target.remaining() - done, MAX_RUN_BYTES);
            target.put(target.position() + (int) done, viewOf(address + done), indexOf(address + done), run);
        }
    }
}
