package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.stream.IntStream;

/**
 * Who carries whose tokens. On each node one rank is a source's <em>agent</em>: the source itself on its own node, and
 * elsewhere its <em>forwarder</em>, the rank with the same <em>seat</em> (index in the node), or on a smaller node
 * that modulo its size. An agent numbers its sources as <em>streams</em>, itself first. The device half is in
 * {@code ht/step.cuh}.
 */
public final class ForwardingTable {
    private static final StructLayout PEER = new StructLayout("shunt::ht::Peer", 16);
    private static final int PEER_NODE = PEER.int32("node");
    private static final int PEER_SEAT = PEER.int32("seat");
    private static final int PEER_AGENT = PEER.int32("agent");
    private static final int PEER_STREAM = PEER.int32("stream");

    /** One rank's rails, as a kernel's argument. */
    static final StructLayout ARGUMENT = new StructLayout("shunt::ht::Rails").pointsTo(PEER);

    private static final int PEERS = ARGUMENT.int64("peers");
    private static final int NEIGHBOURS = ARGUMENT.int64("neighbours");
    private static final int FORWARDERS = ARGUMENT.int64("forwarders");
    private static final int STREAMS_THERE = ARGUMENT.int64("streamsThere");
    private static final int SOURCES = ARGUMENT.int64("sources");
    private static final int NODE = ARGUMENT.int32("node");
    private static final int NODES = ARGUMENT.int32("nodes");
    private static final int SEATS = ARGUMENT.int32("seats");
    private static final int STREAMS = ARGUMENT.int32("streams");

    private final int[] nodeOf;
    private final int[] seatOf;
    private final int[][] members;

    ForwardingTable(Geometry geometry) {
        nodeOf = geometry.nodeOfRank().stream().mapToInt(Integer::intValue).toArray();
        seatOf = new int[nodeOf.length];
        members = new int[geometry.nodes()][];
        Arrays.setAll(
                members, node -> ranks().filter(rank -> nodeOf[rank] == node).toArray());
        Arrays.setAll(seatOf, rank -> Arrays.binarySearch(members[nodeOf[rank]], rank));
    }

    public int nodes() {
        return members.length;
    }

    public int nodeOf(int rank) {
        return nodeOf[rank];
    }

    int seatOf(int rank) {
        return seatOf[rank];
    }

    public int agentOf(int source, int node) {
        return members[node][seatOf[source] % members[node].length];
    }

    /** The ranks of its node, itself included, by seat. */
    public int[] neighboursOf(int rank) {
        return members[nodeOf[rank]].clone();
    }

    /** Its agents, by node. */
    int[] forwardersOf(int source) {
        return IntStream.range(0, nodes()).map(node -> agentOf(source, node)).toArray();
    }

    /** By stream. */
    int[] sourcesOf(int agent) {
        IntStream far = ranks().filter(source -> source != agent && agentOf(source, nodeOf[agent]) == agent);
        return IntStream.concat(IntStream.of(agent), far).toArray();
    }

    /** A source's stream at each of its agents. */
    int[] streamsOf(int source) {
        return IntStream.range(0, nodes()).map(node -> streamOf(source, node)).toArray();
    }

    int streamOf(int source, int node) {
        int agent = agentOf(source, node);
        return agent == source
                ? 0
                : 1
                        + (int) ranks().limit(source)
                                .filter(lower -> lower != agent && agentOf(lower, node) == agent)
                                .count();
    }

    int mostSeats() {
        return Arrays.stream(members).mapToInt(node -> node.length).max().orElseThrow();
    }

    int mostStreams() {
        return Arrays.stream(members)
                .mapToInt(node -> sourcesOf(node[0]).length)
                .max()
                .orElseThrow();
    }

    /** Room for any rank's tables. */
    long tableBytes() {
        return (long) nodeOf.length * PEER.bytes() + (mostSeats() + 2L * nodes() + mostStreams()) * Integer.BYTES;
    }

    /** Writes a rank's tables at {@code address}, and returns the argument that points to them. */
    ByteBuffer upload(int rank, Backend backend, long address) {
        ByteBuffer tables = ByteBuffer.allocate((int) tableBytes()).order(ByteOrder.LITTLE_ENDIAN);
        for (int peer = 0; peer < nodeOf.length; peer++) {
            int at = peer * PEER.bytes();
            tables.putInt(at + PEER_NODE, nodeOf[peer])
                    .putInt(at + PEER_SEAT, seatOf[peer])
                    .putInt(at + PEER_AGENT, agentOf(peer, nodeOf[rank]))
                    .putInt(at + PEER_STREAM, streamOf(peer, nodeOf[rank]));
        }
        tables.position(nodeOf.length * PEER.bytes());
        ByteBuffer argument = ByteBuffer.allocate(ARGUMENT.bytes())
                .order(ByteOrder.LITTLE_ENDIAN)
                .putLong(PEERS, address)
                .putLong(NEIGHBOURS, address + append(tables, neighboursOf(rank)))
                .putLong(FORWARDERS, address + append(tables, forwardersOf(rank)))
                .putLong(STREAMS_THERE, address + append(tables, streamsOf(rank)))
                .putLong(SOURCES, address + append(tables, sourcesOf(rank)))
                .putInt(NODE, nodeOf[rank])
                .putInt(NODES, nodes())
                .putInt(SEATS, neighboursOf(rank).length)
                .putInt(STREAMS, sourcesOf(rank).length);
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
