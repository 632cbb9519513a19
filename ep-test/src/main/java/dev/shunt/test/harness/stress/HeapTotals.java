package dev.shunt.test.harness.stress;

import com.sun.jna.NativeLibrary;
import com.sun.jna.Platform;
import com.sun.jna.Structure;
import java.util.OptionalLong;

/** glibc's {@code struct mallinfo2}. JNA needs it to be public. */
@Structure.FieldOrder("fields")
public final class HeapTotals extends Structure implements Structure.ByValue {
    private static final int MAPPED = 4;
    private static final int IN_ARENAS = 7;

    public long[] fields = new long[10];

    /** What anything in this process has from the C heap; empty before glibc 2.33, which cannot say. */
    static OptionalLong bytesInUse() {
        try {
            HeapTotals totals = (HeapTotals) NativeLibrary.getInstance(Platform.C_LIBRARY_NAME)
                    .getFunction("mallinfo2")
                    .invoke(HeapTotals.class, new Object[0]);
            return OptionalLong.of(totals.fields[MAPPED] + totals.fields[IN_ARENAS]);
        } catch (UnsatisfiedLinkError e) {
            return OptionalLong.empty();
        }
    }
}
