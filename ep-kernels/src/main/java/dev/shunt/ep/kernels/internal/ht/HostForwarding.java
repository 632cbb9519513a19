package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.HostSignals;
import dev.shunt.ep.kernels.internal.ht.layout.ForwardingTable;
import java.util.Arrays;
import java.util.stream.IntStream;

/** One rank's view of its {@link ForwardingTable}, for host kernels. With masking it follows the absent ranks. */
final class HostForwarding {
    /** By node. */
    final int[] forwarders;
    /** By channel. */
    final int[] sources;
    /** By source: its forwarder on this node. */
    final int[] forwarderHere;
    /** By source: its channel there. */
    final int[] channelHere;

    private final ForwardingTable table;
    private final int rank;
    private final int node;
    private long view;

    HostForwarding(ForwardingTable table, int rank, int ranks) {
        this.table = table;
        this.rank = rank;
        node = table.nodeOf(rank);
        forwarders = table.forwardersOf(rank);
        sources = table.sourcesOf(rank);
        forwarderHere = IntStream.range(0, ranks)
                .map(source -> table.forwarderOf(source, node))
                .toArray();
        channelHere = IntStream.range(0, ranks)
                .map(source -> table.channelOf(source, node))
                .toArray();
    }

    /** {@code now} is the lane's view. */
    void follow(long now, HostSignals lane) {
        if (now == view) {
            return;
        }
        view = now;
        int nobody = forwarderHere.length;
        Arrays.setAll(forwarders, other -> table.forwarderOf(rank, other, lane::isAbsent));
        for (int source = 0; source < forwarderHere.length; source++) {
            int forwarder = table.forwarderOf(source, node, lane::isAbsent);
            forwarderHere[source] = forwarder == nobody ? rank : forwarder;
            if (channelHere[source] != 0) {
                sources[channelHere[source]] = forwarder == rank ? source : nobody;
            }
        }
    }
}
