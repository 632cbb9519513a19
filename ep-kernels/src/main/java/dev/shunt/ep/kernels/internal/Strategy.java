package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Topology;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;

/**
 * How one rank runs a handle's operations. Ranks need not agree: each tells the others what it did.
 *
 * @param blocks the size of the grid
 * @param pushesWhole whether a dispatch that is not split pushes its rows
 * @param pushesSplit whether a split one does
 * @param lends whether combine lets peers read an input that is in a window
 */
public record Strategy(int blocks, boolean pushesWhole, boolean pushesSplit, boolean lends) {
    // Lending saves a pass over the rows, which is worth about this many more bytes on the link.
    private static final double LENDING_ALLOWANCE = 1.1;

    // A block with less than this to move only adds to the cost of signalling.
    private static final int LEAST_BLOCK_BYTES = 1024;

    public static Strategy choose(Geometry geometry, Topology topology, Backend backend) {
        EpConfig config = geometry.config();
        Transfer transfer = config.transfer();
        boolean lends = config.zeroCopy() != ZeroCopy.OFF
                && !topology.anyFar()
                && topology.readsWell()
                && (topology.oneDevice() || lentRowsPerStagedRow(geometry) <= LENDING_ALLOWANCE);
        return new Strategy(
                backend.isCuda() ? blocks(geometry, backend.processors(), topology.ranksOnDevice()) : 1,
                transfer == Transfer.PUSH || (transfer == Transfer.AUTO && !topology.readsWell()),
                transfer != Transfer.PULL,
                lends);
    }

    /** Blocks wait for peers, so the grids of all lanes of all ranks on the GPU must fit on it together. */
    static int blocks(Geometry geometry, int processors, int ranksOnDevice) {
        EpConfig config = geometry.config();
        int share = processors / ranksOnDevice;
        int resident = Math.min(share, share * KernelShape.BLOCKS_PER_SM / config.lanes());
        if (resident == 0) {
            throw new IllegalArgumentException(ranksOnDevice + " ranks with " + config.lanes()
                    + " lanes each do not fit on a GPU of " + processors + " SMs; use fewer ranks or lanes");
        }
        long bytes = (long) geometry.ranks() * geometry.maxTokens() * geometry.rowBytes();
        return (int)
                Math.min(Math.min(resident, config.maxSms().orElse(resident)), Sizes.ceilDiv(bytes, LEAST_BLOCK_BYTES));
    }

    /** With even routing: a lent output is read once for each expert of a token, and a staged one once a rank. */
    static double lentRowsPerStagedRow(Geometry geometry) {
        if (!geometry.isExpertMajor()) {
            return 1;
        }
        int experts = geometry.config().experts();
        int topK = Math.min(geometry.topK(), experts);
        double perRank = Math.max(1, (double) experts / geometry.ranks());
        double missesRank = 1;
        for (int chosen = 0; chosen < topK; chosen++) {
            missesRank *= Math.max(0, 1 - perRank / (experts - chosen));
        }
        return topK * perRank / experts / (1 - missesRank);
    }
}
