package dev.shunt.ep.kernels.internal.ht.layout;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/**
 * Who carries whose tokens. On each node one rank is a source's <em>forwarder</em>: the source itself on its own node,
 * and elsewhere the rank with the same <em>local rank</em> (index in the node), or on a smaller node that modulo its
 * size. A forwarder numbers its sources as <em>channels</em>, itself first. The device half is in {@code ht/step.cuh}.
 *
 * <p>With masking, another rank of its node stands in for a forwarder that is absent. So every internode source has a
 * channel of its own, the same on all ranks of a node, and those that a rank does not serve name no rank.
 */
public final class ForwardingTable {
    private static final StructLayout PEER = new StructLayout("shunt::ht::Peer", 16);
    private static final int PEER_NODE = PEER.int32("node");
    private static final int PEER_LOCAL_RANK = PEER.int16("localRank");
    private static final int PEER_COLUMN = PEER.int16("column");
    private static final int PEER_FORWARDER = PEER.int32("forwarder");
    private static final int PEER_CHANNEL = PEER.int32("channel");

    /** One rank's forwarding table, as a kernel's argument. */
    public static final StructLayout ARGUMENT = new StructLayout("shunt::ht::ForwardingTable").pointsTo(PEER);

    private static final int PEERS = ARGUMENT.int64("peers");
    private static final int LOCAL_PEERS = ARGUMENT.int64("localPeers");
    private static final int FORWARDERS = ARGUMENT.int64("forwarders");
    private static final int CHANNELS_THERE = ARGUMENT.int64("channelsThere");
    private static final int SOURCES = ARGUMENT.int64("sources");
    private static final int NODE = ARGUMENT.int32("node");
    private static final int NODES = ARGUMENT.int32("nodes");
    private static final int LOCAL_RANKS = ARGUMENT.int32("localRanks");
    private static final int CHANNELS = ARGUMENT.int32("channels");

    private final int[] nodeOf;
    private final int[] localRankOf;
    private final int[][] members;
    private final int[] columnOf;
    private final boolean masks;

    public ForwardingTable(Geometry geometry) {
        nodeOf = geometry.nodeOfRank().stream().mapToInt(Integer::intValue).toArray();
        localRankOf = new int[nodeOf.length];
        masks = geometry.config().masking();
        members = new int[geometry.nodes()][];
        Arrays.setAll(
                members, node -> ranks().filter(rank -> nodeOf[rank] == node).toArray());
        Arrays.setAll(localRankOf, rank -> Arrays.binarySearch(members[nodeOf[rank]], rank));
        if (masks) {
            columnOf =
                    Arrays.stream(localRankOf).map(localRank -> 1 + localRank).toArray();
        } else if (!StagingLayout.hasReceiveBuffers(geometry)) {
            columnOf = new int[nodeOf.length];
        } else {
            // Across nodes, any rank may have tokens to pass on.
            columnOf = nodes() > 1 ? localRankOf : geometry.roles().senderIndices(nodeOf.length);
        }
    }

    public int nodes() {
        return members.length;
    }

    public int nodeOf(int rank) {
        return nodeOf[rank];
    }

    public int localRankOf(int rank) {
        return localRankOf[rank];
    }

    /** The column of staging that a forwarder's rows go to in dispatch. */
    public int columnOf(int forwarder) {
        return columnOf[forwarder];
    }

    public int forwarderOf(int source, int node) {
        return members[node][localRankOf[source] % members[node].length];
    }

    /** With masking. The number of ranks, which is no rank, if the source or the whole node is absent. */
    public int forwarderOf(int source, int node, IntPredicate isAbsent) {
        int usual = forwarderOf(source, node);
        if (isAbsent.test(source) || !isAbsent.test(usual)) {
            return isAbsent.test(source) ? nodeOf.length : usual;
        }
        int[] present = Arrays.stream(members[node]).filter(isAbsent.negate()).toArray();
        return present.length == 0 ? nodeOf.length : present[nodeOf[source] % present.length];
    }

    /** The ranks of its node, itself included, by local rank. */
    public int[] localPeersOf(int rank) {
        return members[nodeOf[rank]].clone();
    }

    /** Its forwarders, by node. */
    public int[] forwardersOf(int source) {
        return IntStream.range(0, nodes())
                .map(node -> forwarderOf(source, node))
                .toArray();
    }

    /** By channel. */
    public int[] sourcesOf(int forwarder) {
        IntStream internode = ranks().filter(source -> source != forwarder && hasChannelAt(forwarder, source));
        return IntStream.concat(IntStream.of(forwarder), internode).toArray();
    }

    /** A source's channel at each of its forwarders. */
    public int[] channelsOf(int source) {
        return IntStream.range(0, nodes()).map(node -> channelOf(source, node)).toArray();
    }

    public int channelOf(int source, int node) {
        int forwarder = forwarderOf(source, node);
        return forwarder == source
                ? 0
                : 1
                        + (int) ranks().limit(source)
                                .filter(lower -> lower != forwarder && hasChannelAt(forwarder, lower))
                                .count();
    }

    private boolean hasChannelAt(int forwarder, int source) {
        return masks ? nodeOf[source] != nodeOf[forwarder] : forwarderOf(source, nodeOf[forwarder]) == forwarder;
    }

    public int mostLocalRanks() {
        return Arrays.stream(members).mapToInt(node -> node.length).max().orElseThrow();
    }

    public int mostChannels() {
        return Arrays.stream(members)
                .mapToInt(node -> sourcesOf(node[0]).length)
                .max()
                .orElseThrow();
    }

    /** Room for any rank's tables. */
    public long tableBytes() {
        return (long) nodeOf.length * PEER.bytes() + (mostLocalRanks() + 2L * nodes() + mostChannels()) * Integer.BYTES;
    }

    /** Writes a rank's tables at {@code address}, and returns the argument that points to them. */
    public ByteBuffer upload(int rank, Backend backend, long address) {
        ByteBuffer tables = ByteBuffer.allocate((int) tableBytes()).order(ByteOrder.LITTLE_ENDIAN);
        for (int peer = 0; peer < nodeOf.length; peer++) {
            int at = peer * PEER.bytes();
            tables.putInt(at + PEER_NODE, nodeOf[peer])
                    .putShort(at + PEER_LOCAL_RANK, (short) localRankOf[peer])
                    .putShort(at + PEER_COLUMN, (short) columnOf[peer])
                    .putInt(at + PEER_FORWARDER, forwarderOf(peer, nodeOf[rank]))
                    .putInt(at + PEER_CHANNEL, channelOf(peer, nodeOf[rank]));
        }
        tables.position(nodeOf.length * PEER.bytes());
        ByteBuffer argument = ByteBuffer.allocate(ARGUMENT.bytes())
                .order(ByteOrder.LITTLE_ENDIAN)
                .putLong(PEERS, address)
                .putLong(LOCAL_PEERS, address + append(tables, localPeersOf(rank)))
                .putLong(FORWARDERS, address + append(tables, forwardersOf(rank)))
                .putLong(CHANNELS_THERE, address + append(tables, channelsOf(rank)))
                .putLong(SOURCES, address + append(tables, sourcesOf(rank)))
                .putInt(NODE, nodeOf[rank])
                .putInt(NODES, nodes())
                .putInt(LOCAL_RANKS, localPeersOf(rank).length)
                .putInt(CHANNELS, sourcesOf(rank).length);
        backend.write(address, tables.flip());
        return argument;
    }

    private static int append(ByteBuffer tables, int[] values) {
        int offset = tables.position();
        Arrays.stream(values).forEach(tables::putInt);
        return offset;
    }

    private IntStream ranks() {
        return IntStream.range(0, nodeOf.length);
    }
}
