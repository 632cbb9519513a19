package dev.shunt.ep.kernels.internal.ht.layout;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RankRoles;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;

/**
 * One half of a lane's staging, as one handle uses it. Operations alternate between the halves, and each uses all of
 * its half for its own purpose. Only metadata and gradients grow with the number of tokens.
 *
 * <pre>
 * route:      | metadata [channels] | bases [R + 1][local ranks][1 + L] | places [R][chunks] |
 * metadata:   | batch | counts [buckets][chunks + 1] | routing entries [T][K] |
 * rows:       | columns [slots][channels][chunk] | node sums [slots][chunk] |
 * gradients:  | [channels][T][K] |
 * weights:    | [channels], each [T][K] in the place of metadata |
 * </pre>
 *
 * <p>A column is, in dispatch, the receive buffer of one local peer that sends (the rank's own being its send buffer),
 * and in combine one partial sum of the receive buffer. Internode peers use network buffers instead, in memory that the
 * network can reach.
 *
 * <pre>
 * half:  | buffers to receive in | buffers to send from |
 * each:  metadata; packed rows [slots][chunk]; or gradients [T][K]
 * </pre>
 *
 * <p>With masking, a rank may wake and write at any time, so each has a column and a network buffer that only it ever
 * writes, the same for every handle. Routing has the first column. A rank's own holds its node sums and its weights.
 */
public record StagingLayout(
        long routingEntriesOffset,
        long metadataBytes,
        long basesOffset,
        long placesOffset,
        long columnBytes,
        long nodeSumsOffset,
        long routingBytes,
        int netBuffers,
        long netBufferBytes) {

    /** Where the counts start in a source's metadata. */
    public static final int COUNTS_OFFSET = 16;

    /** A top-k entry, and how many earlier tokens of its chunk go to the same expert, rank and node. */
    public static final StructLayout ROUTING_ENTRY = new StructLayout("shunt::ht::RoutingEntry", 16);

    public static final int ROUTING_ENTRY_ROUTE = ROUTING_ENTRY.int32("route");
    public static final int ROUTING_ENTRY_WEIGHT = ROUTING_ENTRY.int32("weight");
    public static final int ROUTING_ENTRY_IN_EXPERT = ROUTING_ENTRY.int16("inExpert");
    public static final int ROUTING_ENTRY_IN_RANK = ROUTING_ENTRY.int16("inRank");
    public static final int ROUTING_ENTRY_IN_NODE = ROUTING_ENTRY.int16("inNode");
    public static final int ROUTING_ENTRY_FIRST = ROUTING_ENTRY.int16("first");

    public static StagingLayout of(Geometry geometry, ForwardingTable forwarding, Chunking chunking) {
        long ranks = geometry.ranks();
        long routingEntries = aligned(COUNTS_OFFSET + buckets(geometry) * (chunking.count() + 1L) * Integer.BYTES);
        long metadata = routingEntries + aligned((long) geometry.maxTokens() * geometry.topK() * ROUTING_ENTRY.bytes());
        long bases = forwarding.mostChannels() * metadata;
        long places =
                bases + aligned((ranks + 1) * forwarding.mostLocalRanks() * geometry.rankBuckets() * Integer.BYTES);
        long routing = places + aligned(ranks * chunking.count() * Integer.BYTES);

        long packed = aligned((long) chunking.slots() * chunking.tokens() * geometry.wireBytes());
        long column = forwarding.mostChannels()
                * aligned((long) chunking.slots() * chunking.tokens() * geometry.stagedRowBytes());
        long nodeSums = columns(geometry, forwarding) * column;

        return new StagingLayout(
                routingEntries,
                metadata,
                bases,
                places,
                column,
                nodeSums,
                routing,
                netBuffers(forwarding),
                Math.max(metadata, packed));
    }

    /** With masking: the same, spread over all of a lane's memory. */
    public StagingLayout byWriter(Binding binding, ForwardingTable forwarding) {
        int rank = binding.comm().rank();
        long column = partOf(binding.segment().halfBytes(rank), 1 + forwarding.mostLocalRanks());
        return new StagingLayout(
                routingEntriesOffset,
                metadataBytes,
                basesOffset,
                placesOffset,
                column,
                forwarding.columnOf(rank) * column,
                routingBytes,
                netBuffers,
                partOf(binding.regionHalfBytes(), Math.max(1, 2 * netBuffers)));
    }

    private static long partOf(long bytes, int parts) {
        return bytes / parts / Backend.ALIGNMENT * Backend.ALIGNMENT;
    }

    /** Each rank's, followed by its experts'; then each node's. */
    public static int buckets(Geometry geometry) {
        return geometry.ranks() * geometry.rankBuckets() + geometry.nodes();
    }

    public static boolean hasReceiveBuffers(Geometry geometry) {
        return geometry.stagesRows() && geometry.config().transfer() != Transfer.PULL;
    }

    /** The rows that a half holds for each token of a slot. */
    public static long rowsPerToken(Geometry geometry, ForwardingTable forwarding) {
        return (long) columns(geometry, forwarding) * forwarding.mostChannels()
                + (forwarding.nodes() > 1 ? 1 + 2L * netBuffers(forwarding) : 0);
    }

    /** By rank. They differ only on one node, where a rank stages for no other's tokens. */
    public List<Long> segmentBytes(Geometry geometry, ForwardingTable forwarding) {
        if (geometry.config().masking()) {
            return Collections.nCopies(
                    geometry.ranks(), 2L * (1 + forwarding.mostLocalRanks()) * Math.max(routingBytes, columnBytes));
        }
        RankRoles roles = geometry.roles();
        // A column is of every channel, and the node sums are like those of one.
        long acrossNodes = nodeSumsOffset + columnBytes / forwarding.mostChannels();
        return IntStream.range(0, geometry.ranks())
                .mapToLong(rank ->
                        forwarding.nodes() > 1 ? acrossNodes : columnBytes * columnsOnOneNode(geometry, roles, rank))
                .mapToObj(rows -> 2 * Math.max(routingBytes, rows))
                .toList();
    }

    private static int columnsOnOneNode(Geometry geometry, RankRoles roles, int rank) {
        if (geometry.ranks() == 1) {
            return 0;
        }
        return geometry.stagesRows()
                ? roles.stagedRows(rank, geometry.topK(), !hasReceiveBuffers(geometry), geometry.nodeOfRank())
                : 1;
    }

    public long regionBytes() {
        return 2 * 2 * netBufferBytes * netBuffers;
    }

    // Of whole rows, on a rank that sends and receives.
    private static int columns(Geometry geometry, ForwardingTable forwarding) {
        if (!geometry.stagesRows() || forwarding.mostLocalRanks() == 1) {
            return 0;
        }
        return hasReceiveBuffers(geometry)
                ? forwarding.mostLocalRanks()
                : Math.min(geometry.topK(), forwarding.mostLocalRanks());
    }

    private static int netBuffers(ForwardingTable forwarding) {
        return forwarding.nodes() > 1 ? Math.max(forwarding.nodes(), forwarding.mostChannels()) : 0;
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
