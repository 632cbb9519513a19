package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;

/**
 * Where a handle keeps the routes of its rank's own tokens. The device half is in {@code ep/counters.cuh}.
 *
 * @param chunkStarts the address of each chunk's first place; 0 if the tokens are in order
 * @param view the address of a word that is 0 while they are void; 0 if they never are
 */
public record KeptRoutes(long first, long chunkStarts, long view, int entryBytes, int chunkTokens, int topK) {
    public static final StructLayout STRUCT = new StructLayout("shunt::ep::KeptRoutes");
    private static final int FIRST = STRUCT.int64("first");
    private static final int CHUNK_STARTS = STRUCT.int64("chunkStarts");
    private static final int VIEW = STRUCT.int64("view");
    private static final int ENTRY_BYTES = STRUCT.int32("entryBytes");
    private static final int CHUNK_TOKENS = STRUCT.int32("chunkTokens");
    private static final int TOP_K = STRUCT.int32("topK");

    public void writeTo(ByteBuffer arguments, int offset) {
        arguments
                .putLong(offset + FIRST, first)
                .putLong(offset + CHUNK_STARTS, chunkStarts)
                .putLong(offset + VIEW, view)
                .putInt(offset + ENTRY_BYTES, entryBytes)
                .putInt(offset + CHUNK_TOKENS, chunkTokens)
                .putInt(offset + TOP_K, topK);
    }

    /** For host kernels. */
    public boolean areVoid() {
        return view != 0 && HostMemory.getLong(view) == 0;
    }

    /** Likewise. */
    public int at(int entry) {
        int token = entry / topK;
        long place = chunkStarts == 0
                ? token
                : HostMemory.getInt(chunkStarts + (long) (token / chunkTokens) * Integer.BYTES) + token % chunkTokens;
        return HostMemory.getInt(first + (place * topK + entry % topK) * entryBytes);
    }
}
