package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Window;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.Transfer;

/**
 * One half of a lane's staging, as one handle uses it. Operations alternate between the halves, and each uses its
 * rows for its own purpose. Nothing here depends on the number of experts.
 *
 * <pre>
 * | routes [R][T·K] | weights [R][T·K] | slots [T·K] | rows |
 *
 * rows, in dispatch:  [R][T], a mirror of each source's outbox, this rank's being the outbox; [T] if it only pulls
 * rows, in combine:   [T][min(K, R)], the inbox
 * </pre>
 *
 * @param sourceEntries T·K, rounded up so that each source's routes can be read 16 bytes at a time
 * @param mirrorBytes from one source's rows to the next one's; 0 where there is only an outbox
 */
public record StagingLayout(
        int sourceEntries,
        long weightsOffset,
        long slotsOffset,
        long rowsOffset,
        long mirrorBytes,
        int inboxShares,
        long halfBytes) {
    public static StagingLayout of(Geometry geometry) {
        int ranks = geometry.ranks();
        int sourceEntries = (int) Sizes.roundUp((long) geometry.maxTokens() * geometry.topK(), 4);
        long tableBytes = aligned((long) sourceEntries * Integer.BYTES * ranks);
        long rowsOffset = 2 * tableBytes + aligned((long) sourceEntries * Integer.BYTES);
        long outboxBytes = aligned((long) geometry.maxTokens() * geometry.rowBytes());
        boolean mirrored = geometry.config().transfer() != Transfer.PULL;
        int inboxShares = Math.min(geometry.topK(), ranks);
        long halfBytes = rowsOffset + outboxBytes * (mirrored ? ranks : inboxShares);
        return new StagingLayout(
                sourceEntries,
                tableBytes,
                2 * tableBytes,
                rowsOffset,
                mirrored ? outboxBytes : 0,
                inboxShares,
                halfBytes);
    }

    /** The size of a segment that holds both halves. */
    public long segmentBytes() {
        return 2 * halfBytes;
    }

    /** Where the second half starts. It belongs to the segment, so that handles of all sizes keep the halves apart. */
    static long halfBytesOf(Window segment) {
        return segment.bytes() / 2 / Backend.ALIGNMENT * Backend.ALIGNMENT;
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
