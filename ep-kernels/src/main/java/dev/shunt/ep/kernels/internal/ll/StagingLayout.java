package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.RowFormat;

/**
 * One half of a lane's staging, as one handle uses it. Operations alternate between the halves, and each uses the rows
 * for its own purpose. Only the counts depend on the number of experts.
 *
 * <pre>
 * half:  | lists [R] | slots [T][K] | rows |
 * list:  | counts [1 + L] | listings [T] | choices [T][K] |
 *
 * rows, in dispatch:  [R][T], a mirror for each source, this rank's being its outbox; [T] if it only pulls
 * rows, in combine:   [T][min(K, R)], the inbox
 * </pre>
 *
 * <p>With {@code ZeroCopy.ON} there are no rows. Far peers use mailboxes instead, in memory that the network can reach.
 *
 * <pre>
 * half:     | mailboxes to receive in [R] | mailboxes to send from [R] |
 * mailbox:  | list | rows [T], in the order of the list |
 * </pre>
 *
 * <p>With masking, a rank may wake and write at any time, so each source has an equal part of a half, the same for
 * every handle: its list, and then its rows or its shares.
 *
 * @param mirrorBytes from one source's rows to the next one's; 0 where there is only an outbox
 */
public record StagingLayout(
        long listingsOffset,
        long choicesOffset,
        long listBytes,
        long listStride,
        long mailboxBytes,
        long slotsOffset,
        long rowsOffset,
        long mirrorBytes,
        int inboxShares,
        long halfBytes) {
    /** The low bits of a listing's or a choice's first word, which hold a token or an index. */
    static final int INDEX_BITS = 20;

    /** A token in a source's list, and a mask of its top-k entries that are routed here. */
    static final StructLayout LISTING = new StructLayout("shunt::ll::Listing", 8);

    static final int LISTING_SHARE_AND_TOKEN = LISTING.int32("shareAndToken");
    static final int LISTING_CHOICES = LISTING.int32("choices");

    /** One of those entries: its local expert, and how many earlier tokens of the source chose that. */
    static final StructLayout CHOICE = new StructLayout("shunt::ll::Choice", 8);

    static final int CHOICE_EXPERT_AND_INDEX = CHOICE.int32("expertAndIndex");
    static final int CHOICE_WEIGHT = CHOICE.int32("weight");

    public static StagingLayout of(Geometry geometry) {
        long ranks = geometry.ranks();
        long tokens = geometry.maxTokens();
        long listings = aligned((long) geometry.rankBuckets() * Integer.BYTES);
        long choices = listings + aligned(tokens * LISTING.bytes());
        long list = choices + aligned(tokens * geometry.topK() * CHOICE.bytes());
        long slots = ranks * list;
        long rows = slots + aligned(tokens * geometry.topK() * Integer.BYTES);
        long outboxBytes = aligned(tokens * geometry.wireBytes());
        boolean mirrored = geometry.config().transfer() != Transfer.PULL;
        int inboxShares = Math.min(geometry.topK(), geometry.ranks());
        long halfBytes = rows + (geometry.stagesRows() ? outboxBytes * (mirrored ? ranks : inboxShares) : 0);
        return new StagingLayout(
                listings,
                choices,
                list,
                list,
                list + outboxBytes,
                slots,
                rows,
                mirrored ? outboxBytes : 0,
                inboxShares,
                halfBytes);
    }

    /** The same, in the memory that a handle has been given. */
    static StagingLayout of(Binding binding) {
        StagingLayout least = of(binding.geometry());
        if (!binding.geometry().config().masking()) {
            return least;
        }
        int ranks = binding.geometry().ranks();
        long part = binding.segmentHalfBytes() / ranks / Backend.ALIGNMENT * Backend.ALIGNMENT;
        long mailbox = binding.regionHalfBytes() / (2L * ranks) / Backend.ALIGNMENT * Backend.ALIGNMENT;
        return new StagingLayout(
                least.listingsOffset,
                least.choicesOffset,
                least.listBytes,
                part,
                mailbox,
                0,
                least.listBytes,
                part,
                least.inboxShares,
                least.halfBytes);
    }

    /** The part of a mailbox that a full batch of such rows takes. */
    long usedMailboxBytes(Geometry geometry, RowFormat rows) {
        return listBytes + (long) geometry.maxTokens() * rows.wireBytes();
    }

    /** The size of a segment that holds both halves. */
    public long segmentBytes() {
        return 2 * halfBytes;
    }

    /** The size of a region that holds both halves of the mailboxes. */
    public long regionBytes(int ranks) {
        return 2 * 2 * mailboxBytes * ranks;
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
