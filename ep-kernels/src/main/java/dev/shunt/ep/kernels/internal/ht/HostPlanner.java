package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.ht.layout.ForwardingTable;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.ht.layout.StagingLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * The host kernel of {@code ht/plan.cuh}. One thread goes through the token records in order, so it needs fewer sums.
 */
final class HostPlanner {
    private final Geometry geometry;
    private final ForwardingTable forwarding;
    private final Chunking chunking;
    private final HostMetadata allMetadata;
    private final HostPlan plan;
    private final int rank;
    private final int node;
    private final int[] localPeers;
    private final int[] sources;
    private final long[] metadataOf;
    private final HostForwarding paths;

    // By source, and then by local rank and column: the first row that the source fills in a bucket of a local peer.
    private final int[][] bases;
    private int records;

    /** The caller keeps the last two up to date. */
    HostPlanner(HtLayout layout, HostPlan plan, int rank, long[] metadataOf, HostForwarding paths) {
        this.plan = plan;
        this.rank = rank;
        this.metadataOf = metadataOf;
        this.paths = paths;
        geometry = layout.geometry();
        forwarding = layout.forwarding();
        chunking = layout.chunking();
        allMetadata = HostMetadata.of(layout);
        node = forwarding.nodeOf(rank);
        localPeers = forwarding.localPeersOf(rank);
        sources = paths.sources;
        bases = new int[geometry.ranks()][localPeers.length * allMetadata.rankBuckets()];
    }

    /** Returns this rank's total. */
    int planRows() {
        int most = 1;
        for (long metadata : metadataOf) {
            most = Math.max(most, allMetadata.batch(metadata));
        }
        HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_ROUNDS), (int) Sizes.ceilDiv(most, chunking.tokens()));
        HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_BATCH), allMetadata.batch(metadataOf[rank]));
        for (int localPeer : localPeers) {
            placeRows(localPeer);
        }
        return HostMemory.getInt(plan.summary(PlanLayout.SUMMARY_TOTAL));
    }

    private void placeRows(int localPeer) {
        int tokens = placeBucket(localPeer, 0, 0);
        int offset = 0;
        for (int column = 1; column < allMetadata.rankBuckets(); column++) {
            int count = placeBucket(localPeer, column, offset);
            int padded = (int) Sizes.roundUp(count, geometry.handle().alignment());
            if (localPeer == rank) {
                writeCounts(column - 1, count, padded, offset);
            }
            offset += padded;
        }
        if (localPeer == rank) {
            HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_TOTAL), geometry.isExpertMajor() ? offset : tokens);
        }
    }

    /** Returns the bucket's count. */
    private int placeBucket(int localPeer, int column, int offset) {
        int next = offset;
        for (int source = 0; source < bases.length; source++) {
            bases[source][forwarding.localRankOf(localPeer) * allMetadata.rankBuckets() + column] = next;
            next += allMetadata.total(metadataOf[source], allMetadata.rankBucket(localPeer) + column);
            if (column == 0 && localPeer == rank) {
                HostMemory.putInt(
                        plan.word(plan.layout().rankSums(), source),
                        geometry.isExpertMajor() ? next : Math.min(next, geometry.rowLimit()));
            }
        }
        return next - offset;
    }

    // Counts are of the rows that fit. Flat rows that do not are taken off as they are written.
    private void writeCounts(int expert, int count, int padded, int offset) {
        int start = Math.min(offset, geometry.rowLimit());
        int room = geometry.isExpertMajor() ? geometry.rowLimit() - start : Integer.MAX_VALUE;
        HostMemory.putInt(plan.word(plan.layout().counts(), expert), Math.min(count, room));
        HostMemory.putInt(plan.word(plan.layout().paddedCounts(), expert), Math.min(padded, room));
        HostMemory.putInt(plan.word(plan.layout().offsets(), expert), start);
        HostMemory.putInt(
                plan.word(plan.layout().expertSums(), expert),
                (geometry.isExpertMajor() ? start : offset) + Math.min(count, room));
    }

    void writeRecords() {
        records = 0;
        for (int chunk = 0; chunk < chunking.count(); chunk++) {
            HostMemory.putInt(plan.startOf(PlanLayout.CARRIED, chunk), records);
            for (int channel = 0; channel < sources.length; channel++) {
                long imported = plan.word(plan.layout().imported(), (long) chunk * sources.length + channel);
                HostMemory.putInt(
                        imported, sources[channel] < metadataOf.length ? fileChunk(sources[channel], chunk) : 0);
            }
            for (int internode = 0; internode < forwarding.nodes(); internode++) {
                long exported = plan.word(plan.layout().exported(), (long) chunk * forwarding.nodes() + internode);
                HostMemory.putInt(
                        exported, allMetadata.countIn(metadataOf[rank], allMetadata.nodeBucket(internode), chunk));
            }
        }
        HostMemory.putInt(plan.startOf(PlanLayout.CARRIED, chunking.count()), records);
        for (int chunk = 0; chunk < chunking.count(); chunk++) {
            HostMemory.putInt(plan.startOf(PlanLayout.ARRIVING, chunk), records);
            for (int source = 0; source < metadataOf.length; source++) {
                if (paths.forwarderHere[source] != rank) {
                    fileChunk(source, chunk);
                }
            }
        }
        HostMemory.putInt(plan.startOf(PlanLayout.ARRIVING, chunking.count()), records);
    }

    /** Returns the number of its token records. */
    private int fileChunk(int source, int chunk) {
        int first = records;
        int forwarder = paths.forwarderHere[source];
        for (int offset = 0; offset < chunking.tokensIn(chunk, allMetadata.batch(metadataOf[source])); offset++) {
            int token = chunk * chunking.tokens() + offset;
            if (source == rank || hasWork(source, token)) {
                HostMemory.putInt(plan.record(records) + PlanLayout.RECORD_TOKEN, token);
                HostMemory.putShort(
                        plan.record(records) + PlanLayout.RECORD_CHANNEL, (short) paths.channelHere[source]);
                HostMemory.putShort(plan.record(records) + PlanLayout.RECORD_VIA, (short)
                        (forwarder == rank ? records - first : forwarder));
                for (int k = 0; k < geometry.topK(); k++) {
                    writeEntry(source, token, k);
                }
                records++;
            }
        }
        return records - first;
    }

    private boolean hasWork(int source, int token) {
        for (int k = 0; k < geometry.topK(); k++) {
            if (isMine(source, routeOf(source, token, k))) {
                return true;
            }
        }
        return false;
    }

    private boolean isMine(int source, int route) {
        return paths.forwarderHere[source] == rank ? isInNode(route) : Route.rank(route) == rank;
    }

    private boolean isInNode(int route) {
        return route != Route.NONE && forwarding.nodeOf(Route.rank(route)) == node;
    }

    private int routeOf(int source, int token, int k) {
        return HostMemory.getInt(
                allMetadata.routingEntry(metadataOf[source], token, k) + StagingLayout.ROUTING_ENTRY_ROUTE);
    }

    private void writeEntry(int source, int token, int k) {
        long routingEntry = allMetadata.routingEntry(metadataOf[source], token, k);
        int route = routeOf(source, token, k);
        int partial = 0;
        for (int other = 0; other < geometry.topK(); other++) {
            int theirs = routeOf(source, token, other);
            partial += isInNode(theirs) && Route.leads(theirs) && Route.rank(theirs) < Route.rank(route) ? 1 : 0;
        }
        int slot = isMine(source, route) ? slotOf(source, token, routingEntry, route) : -1;
        long entry = plan.entry(records, k);
        HostMemory.putInt(entry + PlanLayout.ENTRY_ROUTE, Route.withPartial(route, partial));
        HostMemory.putInt(entry + PlanLayout.ENTRY_SLOT, slot);
        HostMemory.putFloat(
                entry + PlanLayout.ENTRY_WEIGHT,
                HostMemory.getFloat(routingEntry + StagingLayout.ROUTING_ENTRY_WEIGHT));
        if (source == rank) {
            long origin = plan.origin(token, k);
            HostMemory.putShort(
                    origin + PlanLayout.ORIGIN_POSITION,
                    HostMemory.getShort(routingEntry + StagingLayout.ROUTING_ENTRY_IN_NODE));
            HostMemory.putShort(
                    origin + PlanLayout.ORIGIN_FIRST,
                    HostMemory.getShort(routingEntry + StagingLayout.ROUTING_ENTRY_FIRST));
        }
        if (!geometry.isExpertMajor() && slot < 0 && Route.rank(route) == rank) {
            decrement(plan.word(plan.layout().counts(), Route.localExpert(route)));
            for (int expert = Route.localExpert(route); expert < allMetadata.rankBuckets() - 1; expert++) {
                decrement(plan.word(plan.layout().expertSums(), expert));
            }
        }
    }

    private static void decrement(long address) {
        HostMemory.putInt(address, HostMemory.getInt(address) - 1);
    }

    private int slotOf(int source, int token, long routingEntry, int route) {
        int target = Route.rank(route);
        int column = geometry.isExpertMajor() ? 1 + Route.localExpert(route) : 0;
        int slot = bases[source][forwarding.localRankOf(target) * allMetadata.rankBuckets() + column]
                + allMetadata.before(
                        metadataOf[source], allMetadata.rankBucket(target) + column, token / chunking.tokens())
                + HostMemory.getShort(routingEntry
                        + (geometry.isExpertMajor()
                                ? StagingLayout.ROUTING_ENTRY_IN_EXPERT
                                : StagingLayout.ROUTING_ENTRY_IN_RANK));
        return slot < geometry.rowLimit() ? slot : -1;
    }
}
