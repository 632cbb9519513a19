package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/** The host's twin of {@code ht/plan.cuh}. One thread goes through the visits in order, so it needs fewer sums. */
final class HostPlanner {
    private final Geometry geometry;
    private final ForwardingTable rails;
    private final Chunking chunking;
    private final HostMetadata manifests;
    private final HostPlan plan;
    private final int rank;
    private final int node;
    private final int[] neighbours;
    private final int[] sources;
    private final long[] manifestOf;
    private final int[] streamOf;

    // By source, and then by seat and column: the first row that the source fills in a bucket of a neighbour.
    private final int[][] bases;
    private int visits;

    /** The two arrays are by source; the caller keeps the first up to date. */
    HostPlanner(HtLayout scheme, HostPlan plan, int rank, long[] manifestOf, int[] streamOf) {
        this.plan = plan;
        this.rank = rank;
        this.manifestOf = manifestOf;
        this.streamOf = streamOf;
        geometry = scheme.geometry();
        rails = scheme.rails();
        chunking = scheme.chunking();
        manifests = HostMetadata.of(scheme);
        node = rails.nodeOf(rank);
        neighbours = rails.neighboursOf(rank);
        sources = rails.sourcesOf(rank);
        bases = new int[geometry.ranks()][neighbours.length * manifests.rankBuckets()];
    }

    /** Returns this rank's total. */
    int planRows() {
        int most = 1;
        for (long manifest : manifestOf) {
            most = Math.max(most, manifests.batch(manifest));
        }
        HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_ROUNDS), (int) Sizes.ceilDiv(most, chunking.tokens()));
        HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_BATCH), manifests.batch(manifestOf[rank]));
        for (int neighbour : neighbours) {
            placeRows(neighbour);
        }
        return HostMemory.getInt(plan.summary(PlanLayout.SUMMARY_TOTAL));
    }

    private void placeRows(int neighbour) {
        int tokens = placeBucket(neighbour, 0, 0);
        int offset = 0;
        for (int column = 1; column < manifests.rankBuckets(); column++) {
            int count = placeBucket(neighbour, column, offset);
            int padded = (int) Sizes.roundUp(count, geometry.handle().alignment());
            if (neighbour == rank) {
                writeCounts(column - 1, count, padded, offset);
            }
            offset += padded;
        }
        if (neighbour == rank) {
            HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_TOTAL), geometry.isExpertMajor() ? offset : tokens);
        }
    }

    /** Returns the bucket's count. */
    private int placeBucket(int neighbour, int column, int offset) {
        int next = offset;
        for (int source = 0; source < bases.length; source++) {
            bases[source][rails.seatOf(neighbour) * manifests.rankBuckets() + column] = next;
            next += manifests.total(manifestOf[source], manifests.rankBucket(neighbour) + column);
        }
        return next - offset;
    }

    // Counts are of the rows that fit. Flat rows that do not are taken off as they are filed.
    private void writeCounts(int expert, int count, int padded, int offset) {
        int start = Math.min(offset, geometry.rowLimit());
        int room = geometry.isExpertMajor() ? geometry.rowLimit() - start : Integer.MAX_VALUE;
        HostMemory.putInt(plan.word(plan.layout().counts(), expert), Math.min(count, room));
        HostMemory.putInt(plan.word(plan.layout().paddedCounts(), expert), Math.min(padded, room));
        HostMemory.putInt(plan.word(plan.layout().offsets(), expert), start);
    }

    void fileVisits() {
        visits = 0;
        for (int chunk = 0; chunk < chunking.count(); chunk++) {
            HostMemory.putInt(plan.startOf(PlanLayout.CARRIED, chunk), visits);
            for (int stream = 0; stream < sources.length; stream++) {
                long imported = plan.word(plan.layout().imported(), (long) chunk * sources.length + stream);
                HostMemory.putInt(imported, fileChunk(sources[stream], chunk));
            }
            for (int far = 0; far < rails.nodes(); far++) {
                long exported = plan.word(plan.layout().exported(), (long) chunk * rails.nodes() + far);
                HostMemory.putInt(exported, manifests.countIn(manifestOf[rank], manifests.nodeBucket(far), chunk));
            }
        }
        HostMemory.putInt(plan.startOf(PlanLayout.CARRIED, chunking.count()), visits);
        for (int chunk = 0; chunk < chunking.count(); chunk++) {
            HostMemory.putInt(plan.startOf(PlanLayout.ARRIVING, chunk), visits);
            for (int source = 0; source < manifestOf.length; source++) {
                if (rails.agentOf(source, node) != rank) {
                    fileChunk(source, chunk);
                }
            }
        }
        HostMemory.putInt(plan.startOf(PlanLayout.ARRIVING, chunking.count()), visits);
    }

    /** Returns the number of its visits. */
    private int fileChunk(int source, int chunk) {
        int first = visits;
        int agent = rails.agentOf(source, node);
        for (int offset = 0; offset < chunking.tokensIn(chunk, manifests.batch(manifestOf[source])); offset++) {
            int token = chunk * chunking.tokens() + offset;
            if (source == rank || hasWork(source, token)) {
                HostMemory.putInt(plan.visit(visits) + PlanLayout.VISIT_TOKEN, token);
                HostMemory.putShort(plan.visit(visits) + PlanLayout.VISIT_STREAM, (short) streamOf[source]);
                HostMemory.putShort(
                        plan.visit(visits) + PlanLayout.VISIT_VIA, (short) (agent == rank ? visits - first : agent));
                for (int k = 0; k < geometry.topK(); k++) {
                    fileLeg(source, token, k);
                }
                visits++;
            }
        }
        return visits - first;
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
        return rails.agentOf(source, node) == rank ? isInNode(route) : Route.rank(route) == rank;
    }

    private boolean isInNode(int route) {
        return route != Route.NONE && rails.nodeOf(Route.rank(route)) == node;
    }

    private int routeOf(int source, int token, int k) {
        return HostMemory.getInt(manifests.claim(manifestOf[source], token, k) + StagingLayout.CLAIM_ROUTE);
    }

    private void fileLeg(int source, int token, int k) {
        long claim = manifests.claim(manifestOf[source], token, k);
        int route = routeOf(source, token, k);
        int share = 0;
        for (int other = 0; other < geometry.topK(); other++) {
            int theirs = routeOf(source, token, other);
            share += isInNode(theirs) && Route.leads(theirs) && Route.rank(theirs) < Route.rank(route) ? 1 : 0;
        }
        int slot = isMine(source, route) ? slotOf(source, token, claim, route) : -1;
        long leg = plan.leg(visits, k);
        HostMemory.putInt(leg + PlanLayout.LEG_ROUTE, Route.withShare(route, share));
        HostMemory.putInt(leg + PlanLayout.LEG_SLOT, slot);
        HostMemory.putFloat(leg + PlanLayout.LEG_WEIGHT, HostMemory.getFloat(claim + StagingLayout.CLAIM_WEIGHT));
        if (source == rank) {
            long origin = plan.origin(token, k);
            HostMemory.putShort(
                    origin + PlanLayout.ORIGIN_POSITION, HostMemory.getShort(claim + StagingLayout.CLAIM_IN_NODE));
            HostMemory.putShort(
                    origin + PlanLayout.ORIGIN_FIRST, HostMemory.getShort(claim + StagingLayout.CLAIM_FIRST));
        }
        if (!geometry.isExpertMajor() && slot < 0 && Route.rank(route) == rank) {
            long count = plan.word(plan.layout().counts(), Route.localExpert(route));
            HostMemory.putInt(count, HostMemory.getInt(count) - 1);
        }
    }

    private int slotOf(int source, int token, long claim, int route) {
        int target = Route.rank(route);
        int column = geometry.isExpertMajor() ? 1 + Route.localExpert(route) : 0;
        int slot = bases[source][rails.seatOf(target) * manifests.rankBuckets() + column]
                + manifests.before(manifestOf[source], manifests.rankBucket(target) + column, token / chunking.tokens())
                + HostMemory.getShort(claim
                        + (geometry.isExpertMajor() ? StagingLayout.CLAIM_IN_EXPERT : StagingLayout.CLAIM_IN_RANK));
        return slot < geometry.rowLimit() ? slot : -1;
    }
}
