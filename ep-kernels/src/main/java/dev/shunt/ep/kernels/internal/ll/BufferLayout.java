package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.net.Region;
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
 *   part:        | records [T], the first last | counts |, in tagged 64-bit words
 *   record:      | partial and token | entries | then for each of K: | expert and index | weight |
 *                and with K above 32: | entries from 32 on | 0 |
 *
 * staging half, in dispatch:  rows [the node's senders][T], this rank's being its send buffer; [T] if it only pulls
 *               in combine:   partial sums [T][min(K, R)]
 *
 * marked half,  in dispatch:  | a part for each source [R] |, of rows that are each followed by a shadow
 *               in combine:   partial sums [tokens][min(K, R)]
 *
 * network half:  | a buffer for each peer [R] |: one half to receive in, and the other to send from
 *   buffer:      | records [T], the first last | counts | rows [T] |
 * </pre>
 *
 * <p>Routing words and marked words announce themselves, so each kind has a window that never holds anything else. With
 * masking, a rank may wake and write at any time, so its part of staging is the same for every handle. So is its
 * network buffer, which it may write while the next one is still being sent.
 *
 * @param stagingPartBytes 0 where there is only a send buffer
 */
public record BufferLayout(long countsOffset, long stagingPartBytes, long networkRowsOffset, long networkBufferBytes) {
    /** Of a token or a top-k entry in a record. */
    public static final int PAIR_BYTES = 2 * Long.BYTES;

    // Marked rows save a fence, and cost two more passes over L2. By measurement, that pays up to about this much.
    private static final int MOST_MARKED_TOKENS = 12;
    private static final int MOST_MARKED_BYTES = 128 << 10;

    /** In the least memory that the handle needs. */
    public static BufferLayout of(Geometry geometry) {
        long counts = recordsBytes(geometry, geometry.maxTokens());
        long networkRows = aligned(counts + countsBytes(geometry, false));
        boolean onlyPulls = geometry.config().transfer() == Transfer.PULL;
        return new BufferLayout(
                counts,
                onlyPulls ? 0 : batchBytes(geometry),
                networkRows,
                networkRows + aligned((long) geometry.maxTokens() * geometry.wireBytes()));
    }

    /** In the memory that it has been given. */
    public static BufferLayout of(Binding binding) {
        Geometry geometry = binding.geometry();
        BufferLayout least = of(geometry);
        int rank = binding.comm().rank();
        return new BufferLayout(
                least.countsOffset,
                geometry.config().masking()
                        ? partOf(binding.segment().halfBytes(rank), geometry.largestNode())
                        : least.stagingPartBytes,
                least.networkRowsOffset,
                partOf(networkHalfBytes(binding), geometry.ranks()));
    }

    static long networkHalfBytes(Binding binding) {
        Region region = binding.region();
        return region == null ? 0 : partOf(region.bytes(), 2);
    }

    /**
     * By rank, and of both halves, as are the next three. With masking, every rank has as many parts as the largest
     * node has ranks.
     */
    static List<Long> stagingBytes(Geometry geometry) {
        boolean onlyPulls = geometry.config().transfer() == Transfer.PULL;
        RankRoles roles = geometry.roles();
        long batchBytes = batchBytes(geometry);
        int largestNode = geometry.largestNode();
        return IntStream.range(0, geometry.ranks())
                .map(rank -> geometry.config().masking()
                        ? largestNode
                        : roles.stagedRows(rank, geometry.topK(), onlyPulls, geometry.nodeOfRank()))
                .mapToObj(batches -> Math.max(2 * batchBytes * batches, Backend.ALIGNMENT))
                .toList();
    }

    static long networkBytes(Geometry geometry) {
        return geometry.nodes() > 1 ? 2 * of(geometry).networkBufferBytes * geometry.ranks() : 0;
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

    /** Where the record of the token at this position begins, in a part of the routing buffer or a network buffer. */
    public long recordOffset(Geometry geometry, long position) {
        return countsOffset - recordsBytes(geometry, position + 1);
    }

    /** The part of a network buffer that a full batch of such rows takes. */
    public long usedNetworkBytes(Geometry geometry, RowFormat rows) {
        return networkRowsOffset + (long) geometry.maxTokens() * rows.wireBytes();
    }

    /** The part that a full batch's given weights take: a word for each top-k entry. */
    long usedForWeights(Geometry geometry) {
        return (long) geometry.maxTokens() * geometry.topK() * Long.BYTES;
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
