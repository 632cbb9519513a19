package dev.shunt.ep.kernels.internal.shape;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.config.internal.Limit;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;

/** The sizes of one handle, which are the same on every rank. */
public record Geometry(EpConfig config, Placement placement, HandleConfig handle, List<Integer> nodeOfRank) {
    /** For ranks on one node. */
    public static Geometry of(EpConfig config, int ranks, HandleConfig handle) {
        return of(config, Collections.nCopies(Limit.RANKS.check(ranks), 0), handle);
    }

    /** Refuses a handle that the group cannot have, or that passes a limit. */
    public static Geometry of(EpConfig config, List<Integer> nodeOfRank, HandleConfig handle) {
        Geometry geometry = new Geometry(config, config.placement(nodeOfRank.size()), handle, nodeOfRank);
        geometry.checkFitsGroup();
        geometry.checkOptions();
        geometry.checkLimits();
        return geometry;
    }

    private void checkFitsGroup() {
        if (maxTokens() > config.maxTokens()) {
            throw new IllegalArgumentException("a handle has maxTokens=" + maxTokens()
                    + ", but its group was created with maxTokens=" + config.maxTokens() + "; raise the group's");
        }
        if (topK() > config.topK()) {
            throw new IllegalArgumentException("a handle has topK=" + topK() + ", but its group was created with topK="
                    + config.topK() + "; raise the group's");
        }
        if (rowBytes() > groupRowBytes()) {
            throw new IllegalArgumentException("a handle has tokens of " + rowBytes() + " bytes (" + hidden() + " of "
                    + dtype() + "), but its group's are of " + groupRowBytes() + "; raise the group's hidden");
        }
        if (handle.lane() < 0 || handle.lane() >= config.lanes()) {
            throw new IllegalArgumentException("a handle is on lane " + handle.lane()
                    + ", but its group has lanes 0 to " + (config.lanes() - 1) + "; use one of those, or raise lanes");
        }
        Layout byToken = isHighThroughput() ? Layout.FLAT : Layout.RANK_MAJOR;
        if (!isExpertMajor() && layout() != byToken) {
            throw new IllegalArgumentException("a " + config.algorithm() + " group has no " + layout() + " layout; use "
                    + byToken + " or EXPERT_MAJOR, or the other algorithm");
        }
    }

    private void checkOptions() {
        if (!isHighThroughput() && (handle.alignment() != 1 || handle.capacity().isPresent())) {
            throw new IllegalArgumentException(
                    "alignment and capacity are for high throughput, but the group is low-latency; leave them out");
        }
        if (handle.workspace() && (isHighThroughput() || config.masking())) {
            throw new IllegalArgumentException("a workspace is for low latency without masking, but the group "
                    + (config.masking() ? "masks, and so stages every row" : "is high-throughput")
                    + "; leave out withWorkspace");
        }

        if (!isExpertMajor() && (handle.alignment() != 1 || handle.weightsInCombine())) {
            throw new IllegalArgumentException("alignment and weights in combine are for the EXPERT_MAJOR layout, but"
                    + " this handle is " + layout() + ", where a row stands for all of a rank's experts");
        }
    }

    /** Whether combine multiplies each row by its weight. */
    public boolean weighsInCombine() {
        return isExpertMajor() && handle.statedWeightsInCombine().orElse(!isHighThroughput());
    }

    private void checkLimits() {
        long tokenSlots = Limit.TOKEN_SLOTS.check((long) ranks() * maxTokens());
        Limit.TOKEN_BYTES.check(tokenSlots * wireBytes());
        if (isHighThroughput()) {
            Limit.NODE_BUCKETS.check(ranks() * rankBuckets() + nodes());
            config.chunkTokens().ifPresent(tokens -> Limit.CHUNKS.check(Sizes.ceilDiv(maxTokens(), tokens)));
        } else if (isExpertMajor()) {
            Limit.BUCKETS.check(ranks() * rankBuckets());
            Limit.RECEIVED_ROWS.check((rankBuckets() - 1) * tokenSlots);
        }
    }

    public int ranks() {
        return placement.ranks();
    }

    public int nodes() {
        return Collections.max(nodeOfRank) + 1;
    }

    /** The most ranks that any node has. */
    public int largestNode() {
        int[] sizes = new int[nodes()];
        nodeOfRank.forEach(node -> sizes[node]++);
        return Arrays.stream(sizes).max().orElseThrow();
    }

    public Layout layout() {
        return handle.layout();
    }

    public int maxTokens() {
        return handle.maxTokens().orElse(config.maxTokens());
    }

    public int topK() {
        return handle.topK().orElse(config.topK());
    }

    public int hidden() {
        return handle.hidden().orElse(config.hidden());
    }

    public DType dtype() {
        return handle.dtype().orElse(config.dtype());
    }

    /** Which ranks send and which host experts. */
    public RankRoles roles() {
        return RankRoles.of(config, placement);
    }

    /** Of a token that is not quantized. */
    public int rowBytes() {
        return hidden() * dtype().bytes();
    }

    /** The most that any handle of the group has. */
    public int groupRowBytes() {
        return config.hidden() * config.dtype().bytes();
    }

    public RowFormat dispatchRows() {
        return RowFormat.ofDispatch(dtype(), hidden(), handle);
    }

    public RowFormat combineRows() {
        return RowFormat.ofCombine(dtype(), hidden(), handle.combineFormat());
    }

    /** Those of the backward pass, unless it has scales. */
    public RowFormat plainRows() {
        return RowFormat.plain(dtype(), hidden());
    }

    public RowFormat rowsOf(Operation operation) {
        return switch (operation) {
            case DISPATCH, SCALED_DISPATCH_BACKWARD -> dispatchRows();
            case COMBINE -> combineRows();
            default -> plainRows();
        };
    }

    /** Of a row on the wire: enough for any of the handle's operations. */
    public int wireBytes() {
        int forward = Math.max(dispatchRows().wireBytes(), combineRows().wireBytes());
        return isHighThroughput() ? Math.max(forward, rowBytes()) : forward;
    }

    public boolean isHighThroughput() {
        return config.algorithm() == Algorithm.HIGH_THROUGHPUT;
    }

    public boolean isExpertMajor() {
        return layout() == Layout.EXPERT_MAJOR;
    }

    public boolean stagesRows() {
        return config.zeroCopy() != ZeroCopy.ON;
    }

    /** With zero-copy {@code ON}: whether rows can be written straight into received tokens. */
    public boolean mayDeliver() {
        return !stagesRows() && config.transfer() != Transfer.PULL;
    }

    /** Of the start of a dispatched row, what is never staged: its payload, if rows are delivered. */
    public int unstagedBytes() {
        return stagesRows() ? 0 : dispatchRows().scalesOffset();
    }

    /** What staging holds for a row. A peer lays out the scales of a delivered row itself, so those are staged. */
    public int stagedRowBytes() {
        if (stagesRows()) {
            return Math.max(
                    wireBytes(),
                    Math.max(dispatchRows().stagedBytes(), combineRows().stagedBytes()));
        }
        return mayDeliver() && dispatchRows().isScaled() ? dispatchRows().stagedBytes() - unstagedBytes() : 0;
    }

    /** Whether an expert can have several replicas. */
    public boolean hasSpareSlots() {
        return placement.slots() > placement.experts();
    }

    /** Whether routes must leave out masked ranks. Without replicas, low latency's kernels simply drop those. */
    public boolean reroutes() {
        return config.masking() && (hasSpareSlots() || isHighThroughput());
    }

    /** Its slots. */
    public int localExperts(int rank) {
        return placement.expertsOn(rank).length;
    }

    /** What a source counts for each rank: its tokens, and unless the layout is rank-major, those of each expert. */
    public int rankBuckets() {
        return 1
                + (layout() == Layout.RANK_MAJOR
                        ? 0
                        : IntStream.range(0, ranks())
                                .map(this::localExperts)
                                .max()
                                .orElse(0));
    }

    /** Low latency: the first dimension of what a rank receives, which is its experts or the senders. */
    public int groups(int rank) {
        return isExpertMajor() ? localExperts(rank) : roles().sendersTo(rank);
    }

    /** Low latency: the second dimension. */
    public int groupRows() {
        return isExpertMajor() ? roles().senders().size() * maxTokens() : maxTokens();
    }

    /** High throughput: the rows beyond which none is delivered. */
    public int rowLimit() {
        return handle.capacity().orElse(Integer.MAX_VALUE);
    }

    /** High throughput: the handle's capacity, or else the most rows that a rank can be sent. */
    public long capacity(int rank) {
        long experts = localExperts(rank);
        long rows = (long) roles().sendersTo(rank) * maxTokens() * (isExpertMajor() ? Math.min(topK(), experts) : 1);
        long padded = (rows + experts * (handle.alignment() - 1)) / handle.alignment() * handle.alignment();
        return handle.capacity().isPresent() && roles().sendersTo(rank) > 0 ? rowLimit() : padded;
    }
}
