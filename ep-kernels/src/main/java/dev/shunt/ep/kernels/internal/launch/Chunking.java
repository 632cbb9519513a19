package dev.shunt.ep.kernels.internal.launch;

import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * How a handle's tokens are cut up. A chunk of every rank's moves in one round, through one of a few slots of staging.
 *
 * @param tokens in a chunk
 * @param count of chunks in a full batch
 * @param lag the rounds by which a stage follows the one before it
 */
public record Chunking(int tokens, int count, int lag) {
    public static final int SLOTS = 4;

    // A round costs some microseconds of waiting, so it should hold a link for many more; within this much staging.
    private static final int MOST_TOKENS = 256;
    private static final long HALF_BYTES = 256L << 20;

    // With no link between the ranks, what counts is that a chunk is still in L2 when it is read.
    // Compressed partial sums gain more from fewer rounds.
    private static final int MOST_TOKENS_ON_ONE_DEVICE = 32;

    public static Chunking of(Geometry geometry, long rowsPerToken, boolean oneDevice) {
        long rows = SLOTS * Math.max(1, rowsPerToken);
        int cached = MOST_TOKENS_ON_ONE_DEVICE * (geometry.combineRows().codec() == null ? 1 : 4);
        long fitting = Math.min(HALF_BYTES / (rows * geometry.wireBytes()), oneDevice ? cached : MOST_TOKENS);
        int usual = (int) Math.max(fitting, Sizes.ceilDiv(geometry.maxTokens(), Limit.CHUNKS.most()));
        int tokens = Math.min(geometry.config().chunkTokens().orElse(usual), geometry.maxTokens());
        return new Chunking(tokens, (int) Sizes.ceilDiv(geometry.maxTokens(), tokens), geometry.nodes() > 1 ? 2 : 1);
    }

    public int slots() {
        return Math.min(SLOTS, count);
    }

    /** How many of a batch's tokens are in a chunk. */
    public int tokensIn(int chunk, int batch) {
        return Math.max(0, Math.min(tokens, batch - chunk * tokens));
    }
}
