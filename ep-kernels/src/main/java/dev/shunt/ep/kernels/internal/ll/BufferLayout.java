package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RankRoles;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A lane's buffers, as one handle uses them. Each has two halves, which operations take in turn.
 *
 * <pre>
 * routing half:  | a part for each source [R] |
 *   part:        | counts | records [T] |, in tagged 64-bit words
 *   record:      | partial and token | entries | then for each of K: | expert and index | weight |
 *                and with K above 32: | entries from 32 on | 0 |
 *
 * staging half, in dispatch:  rows [senders][T], this rank's being its send buffer; [T] if it only pulls
 *               in combine:   partial sums [T][min(K, R)]
 *
 * marked half,  in dispatch:  | a part for each source [R] |, of rows that are each followed by a shadow
 *               in combine:   partial sums [tokens][min(K, R)]
 *
 * network half:  | buffers to receive in [R] | buffers to send from [R] |
 *   buffer:      | counts | records [T] | rows [T] |
 * </pre>
 *
 * <p>Routing words and marked words announce themselves, so each kind has a window that never holds anything else. With
 * masking, a rank may wake and write at any time, so its part of a half is the same for every handle.
 *
 * @param stagingPartBytes 0 where there is only a send buffer
 */
public record BufferLayout(long recordsOffset, long stagingPartBytes, long networkRowsOffset, long networkBufferBytes) {
    /** Of a token or a top-k entry in a record. */
    public static final int PAIR_BYTES = 2 * Long.BYTES;

    // Marked rows save a fence, and cost two more passes over L2. By measurement, that pays up to about this much.
    private static final int MOST_MARKED_TOKENS = 12;
    private static final int MOST_MARKED_BYTES = 128 << 10;

    /** In the least memory that the handle needs. */
    public static BufferLayout of(Geometry geometry, boolean sharesCounts) {
        long records = countsBytes(geometry, sharesCounts);
        long networkRows = aligned(records + recordsBytes(geometry, geometry.maxTokens()));
        boolean onlyPulls = geometry.config().transfer() == Transfer.PULL;
        return new BufferLayout(
                records,
                onlyPulls ? 0 : batchBytes(geometry),
                networkRows,
                networkRows + aligned((long) geometry.maxTokens() * geometry.wireBytes()));
    }

    /** In the memory that it has been given. */
    public static BufferLayout of(Binding binding, boolean sharesCounts) {
        BufferLayout least = of(binding.geometry(), sharesCounts);
        if (!binding.geometry().config().masking()) {
            return least;
        }
        int ranks = binding.geometry().ranks();
        return new BufferLayout(
                least.recordsOffset,
                partOf(binding.segment().halfBytes(binding.comm().rank()), ranks),
                least.networkRowsOffset,
                partOf(binding.regionHalfBytes(), 2 * ranks));
    }

    /** By rank, and of both halves, as are the next three. With masking, every rank has a part for every other. */
    static List<Long> stagingBytes(Geometry geometry) {
        boolean onlyPulls = geometry.config().transfer() == Transfer.PULL;
        RankRoles roles = geometry.roles();
        long batchBytes = batchBytes(geometry);
        return IntStream.range(0, geometry.ranks())
                .map(rank -> geometry.config().masking()
                        ? geometry.ranks()
                        : roles.stagedRows(rank, geometry.topK(), onlyPulls))
                .mapToObj(batches -> Math.max(2 * batchBytes * batches, Backend.ALIGNMENT))
                .toList();
    }

    static long networkBytes(Geometry geometry) {
        return geometry.nodes() > 1 ? 2 * 2 * of(geometry, false).networkBufferBytes * geometry.ranks() : 0;
    }

    public static long routingBytes(Geometry geometry) {
        long part = countsBytes(geometry, geometry.nodes() == 1) + recordsBytes(geometry, geometry.maxTokens());
        return 2 * aligned(part) * geometry.ranks();
    }

    /** The same for all handles of a group, or 0 for one that never marks. */
    public static long markedBytes(Geometry geometry) {
        boolean marks = geometry.ranks() > 1
                && geometry.stagesRows()
                && geometry.config().transfer() != Transfer.PULL
                && LowLatencyShape.ofDispatch(geometry).marks()
                && markedTokens(geometry) > 0;
        return marks ? 2 * markedPartBytes(geometry) * geometry.ranks() : 0;
    }

    /** The largest batch that dispatch sends marked. */
    static int markedTokens(Geometry geometry) {
        return markedTokensOf(geometry, geometry.dispatchRows());
    }

    /** The largest batch whose partial sums come back marked, or -1. */
    static int markedSumTokens(Geometry geometry) {
        return LowLatencyShape.ofCombine(geometry).marks() ? markedTokensOf(geometry, geometry.combineRows()) : -1;
    }

    static int partialsPerToken(Geometry geometry) {
        return Math.min(geometry.topK(), geometry.roles().receivers().size());
    }

    public static long recordsBytes(Geometry geometry, long tokens) {
        return tokens * (1 + geometry.topK() + (geometry.topK() > Integer.SIZE ? 1 : 0)) * PAIR_BYTES;
    }

    /** One of {@code parts} equal parts. */
    static long partOf(long bytes, int parts) {
        return bytes / parts / Backend.ALIGNMENT * Backend.ALIGNMENT;
    }

    /** The part of a network buffer that a full batch of such rows takes. */
    public long usedNetworkBytes(Geometry geometry, RowFormat rows) {
        return networkRowsOffset + (long) geometry.maxTokens() * rows.wireBytes();
    }

    /** The part that a full batch's given weights take, after the counts: a word for each top-k entry. */
    long usedForWeights(Geometry geometry) {
        return recordsOffset + (long) geometry.maxTokens() * geometry.topK() * Long.BYTES;
    }

    private static int markedTokensOf(Geometry geometry, RowFormat rows) {
        return (int) Math.min(MOST_MARKED_TOKENS, markedPartBytes(geometry) / (2L * rows.wireBytes()));
    }

    private static long markedPartBytes(Geometry geometry) {
        long tokens = Math.min(geometry.config().maxTokens(), MOST_MARKED_TOKENS);
        return aligned(2 * Math.min(MOST_MARKED_BYTES, tokens * geometry.groupRowBytes()));
    }

    private static long countsBytes(Geometry geometry, boolean shared) {
        long counts = (long) geometry.rankBuckets() * (shared && geometry.isExpertMajor() ? geometry.ranks() : 1);
        return Sizes.roundUp(counts * Long.BYTES, PAIR_BYTES);
    }

    private static long batchBytes(Geometry geometry) {
        return aligned((long) geometry.maxTokens() * geometry.stagedRowBytes());
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
