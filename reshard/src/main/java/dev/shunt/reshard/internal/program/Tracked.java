package dev.shunt.reshard.internal.program;

import dev.shunt.device.internal.Sizes;

/**
 * What a move of changes has beyond its arrays. Its units are spans of elements; {@code reshard/changes.cuh} draws the
 * wire.
 *
 * @param baseline the address of the elements as the last run sent them, if this move compares; otherwise 0
 * @param changed the address of a bit for each element; 0 if none are kept, and then every element counts as changed
 * @param peer that gets the changes
 * @param counter of the bytes that are sent to it, or of a checksum
 */
public record Tracked(long baseline, long changed, int peer, int counter) {
    public static final int SPAN = 128;
    public static final int CHUNK_SPANS = 32;
    public static final int ENTRY_BYTES = 8;

    /** Wider types are tracked as several elements. */
    public static final int MOST_ELEMENT_BYTES = 2;

    static final int LEAST_AREA_BYTES = SPAN * MOST_ELEMENT_BYTES + 2 * Move.GRAIN;
    static final Tracked NONE = new Tracked(0, 0, 0, 0);

    /** Of the entries of some spans. */
    static long entryBytes(long spans) {
        return Sizes.roundUp(Sizes.ceilDiv(spans, CHUNK_SPANS) * ENTRY_BYTES, Move.GRAIN);
    }

    /** How many spans fit in some bytes with their entries, even if all has changed. */
    static long spansIn(long bytes, int spanBytes) {
        return Math.max(0, bytes - Move.GRAIN) * CHUNK_SPANS / ((long) CHUNK_SPANS * spanBytes + ENTRY_BYTES);
    }
}
