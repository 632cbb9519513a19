package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * One half of a lane's staging, as one handle uses it. Operations alternate between the halves, and each uses all of
 * its half for its own purpose. Only manifests and gradients grow with the number of tokens.
 *
 * <pre>
 * route:      | manifests [streams] | bases [R + 1][seats][1 + L] | places [R][chunks] |
 * manifest:   | batch | counts [buckets][chunks + 1] | claims [T][K] |
 * rows:       | columns [slots][streams][chunk] | node sums [slots][chunk] |
 * gradients:  | [streams][T][K] |
 * </pre>
 *
 * <p>A column is, in dispatch, the mirror of one neighbour (the rank's own being its outbox), and in combine one share
 * of the inbox. Far peers use boxes instead, in memory that the network can reach.
 *
 * <pre>
 * half:  | boxes to receive in | boxes to send from |
 * box:   a manifest; packed rows [slots][chunk]; or gradients [T][K]
 * </pre>
 */
public record StagingLayout(
        long claimsOffset,
        long manifestBytes,
        long basesOffset,
        long placesOffset,
        long columnBytes,
        long nodeSumsOffset,
        long halfBytes,
        int boxes,
        long boxBytes) {

    /** Where a manifest's counts start. */
    static final int COUNTS_OFFSET = 16;

    /** A top-k entry, and how many earlier tokens of its chunk go to the same expert, rank and node. */
    static final StructLayout CLAIM = new StructLayout("shunt::ht::Claim", 16);

    static final int CLAIM_ROUTE = CLAIM.int32("route");
    static final int CLAIM_WEIGHT = CLAIM.int32("weight");
    static final int CLAIM_IN_EXPERT = CLAIM.int16("inExpert");
    static final int CLAIM_IN_RANK = CLAIM.int16("inRank");
    static final int CLAIM_IN_NODE = CLAIM.int16("inNode");
    static final int CLAIM_FIRST = CLAIM.int16("first");

    static StagingLayout of(Geometry geometry, ForwardingTable rails, Chunking chunking) {
        long ranks = geometry.ranks();
        long claims = aligned(COUNTS_OFFSET + buckets(geometry) * (chunking.count() + 1L) * Integer.BYTES);
        long manifest = claims + aligned((long) geometry.maxTokens() * geometry.topK() * CLAIM.bytes());
        long bases = rails.mostStreams() * manifest;
        long places = bases + aligned((ranks + 1) * rails.mostSeats() * geometry.rankBuckets() * Integer.BYTES);
        long routing = places + aligned(ranks * chunking.count() * Integer.BYTES);

        long packed = aligned((long) chunking.slots() * chunking.tokens() * geometry.wireBytes());
        long column = rails.mostStreams() * packed;
        long nodeSums = columns(geometry, rails) * column;
        long rows = nodeSums + (rails.nodes() > 1 ? packed : 0);
        return new StagingLayout(
                claims,
                manifest,
                bases,
                places,
                column,
                nodeSums,
                Math.max(routing, rows),
                boxes(rails),
                Math.max(manifest, packed));
    }

    /** Each rank's, followed by its experts'; then each node's. */
    static int buckets(Geometry geometry) {
        return geometry.ranks() * geometry.rankBuckets() + geometry.nodes();
    }

    static boolean isMirrored(Geometry geometry) {
        return geometry.config().transfer() != Transfer.PULL;
    }

    /** The rows that a half holds for each token of a slot. */
    static long rowsPerToken(Geometry geometry, ForwardingTable rails) {
        return (long) columns(geometry, rails) * rails.mostStreams() + (rails.nodes() > 1 ? 1 + 2L * boxes(rails) : 0);
    }

    long segmentBytes() {
        return 2 * halfBytes;
    }

    long regionBytes() {
        return 2 * 2 * boxBytes * boxes;
    }

    private static int columns(Geometry geometry, ForwardingTable rails) {
        if (!geometry.stagesRows() || rails.mostSeats() == 1) {
            return 0;
        }
        return isMirrored(geometry) ? rails.mostSeats() : Math.min(geometry.topK(), rails.mostSeats());
    }

    private static int boxes(ForwardingTable rails) {
        return rails.nodes() > 1 ? Math.max(rails.nodes(), rails.mostStreams()) : 0;
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
