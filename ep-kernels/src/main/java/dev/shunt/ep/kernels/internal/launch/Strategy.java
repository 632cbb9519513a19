package dev.shunt.ep.kernels.internal.launch;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * How one rank runs a handle's operations. Ranks need not agree: each tells the others what it did.
 *
 * @param blocks the size of the grid
 * @param readsWell whether reading from intranode peers is about as fast as writing to them
 * @param zeroCopy the group's choice, or {@code OFF} where the ranks cannot have it
 * @param zeroCopyPays whether peers that read the experts' output move hardly more over a link than staging would
 * @param directPays the same for writing a row to each slot of a peer's output
 */
public record Strategy(
        Geometry geometry, int blocks, boolean readsWell, ZeroCopy zeroCopy, boolean zeroCopyPays, boolean directPays) {
    // Zero-copy saves a pass over the rows, which is worth about this many more bytes on the link.
    private static final double ZERO_COPY_ALLOWANCE = 1.1;

    // A block with less than this to move only adds to the cost of signalling.
    private static final int LEAST_BLOCK_BYTES = 1024;

    public static Strategy choose(Geometry geometry, Topology topology, Backend backend) {
        return new Strategy(
                geometry,
                backend.isCuda() ? blocks(geometry, backend.processors(), topology.ranksOnDevice()) : 1,
                topology.readsWell(),
                (topology.multiNode() && !geometry.isHighThroughput())
                                || geometry.config().masking()
                        ? ZeroCopy.OFF
                        : geometry.config().zeroCopy(),
                topology.oneDevice()
                        || zeroCopyRowsPerStagedRow(geometry) * geometry.rowBytes()
                                <= ZERO_COPY_ALLOWANCE * geometry.combineRows().wireBytes(),
                // Scales follow in a pass of their own, which for a small batch costs more than staging saves.
                (topology.oneDevice()
                                && (geometry.isHighThroughput()
                                        || !geometry.dispatchRows().isScaled()))
                        || zeroCopyRowsPerStagedRow(geometry) <= ZERO_COPY_ALLOWANCE);
    }

    /** As the next, with high throughput. A rank whose own output is in a window takes it that its peers' are too. */
    public long dispatchHeader(long inputOffset, long outputOffset, boolean split) {
        boolean direct = writesOutputs() && outputOffset != WindowTable.NO_WINDOW;
        return dispatchHeader(direct ? WindowTable.NO_WINDOW : inputOffset, split);
    }

    /** What dispatch tells its peers, given the window offset of its tokens. A split one's rows are to move at once. */
    public long dispatchHeader(long windowOffset, boolean split) {
        Transfer transfer = geometry.config().transfer();
        if (lends(windowOffset, !split && transfer != Transfer.PUSH)) {
            return zeroCopy(windowOffset);
        }
        boolean pushes = transfer == Transfer.PUSH
                || (transfer == Transfer.AUTO
                        && (split
                                || !readsWell
                                || geometry.config().masking()
                                || geometry.config().senders().isPresent()));
        return TransferFlags.STAGED
                | (pushes ? TransferFlags.PUSHED : 0)
                | (!split && writesOutputs() ? TransferFlags.DIRECT : 0);
    }

    /**
     * With zero-copy {@code ON}: whether dispatch writes its rows into its peers' outputs, since they cannot read them.
     * So does a rank with no tokens, to offer its own output.
     */
    public boolean delivers(int batch, long inputOffset, long outputOffset) {
        return geometry.mayDeliver()
                && outputOffset != WindowTable.NO_WINDOW
                && (batch == 0 || inputOffset == WindowTable.NO_WINDOW);
    }

    /** What dispatch lets its peers write, given the window offset of its output. */
    public long offer(long windowOffset) {
        return writesOutputs() || geometry.mayDeliver() ? windowOffset : WindowTable.NO_WINDOW;
    }

    /** What combine tells its peers, given the window offset of the experts' output. */
    public long combineHeader(long windowOffset, boolean split) {
        return lends(windowOffset, !split && zeroCopyPays) ? zeroCopy(windowOffset) : TransferFlags.STAGED;
    }

    private boolean lends(long windowOffset, boolean worthwhile) {
        return zeroCopy == ZeroCopy.ON
                || (zeroCopy == ZeroCopy.AUTO && readsWell && worthwhile && windowOffset != WindowTable.NO_WINDOW);
    }

    // An empty tensor needs no window: any window offset will do for it.
    private static long zeroCopy(long windowOffset) {
        return windowOffset == WindowTable.NO_WINDOW ? 0 : windowOffset;
    }

    private boolean writesOutputs() {
        return zeroCopy == ZeroCopy.AUTO
                && geometry.isHighThroughput()
                && directPays
                && geometry.config().transfer() != Transfer.PULL;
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

    /** With even routing: a zero-copy output is read once for each expert of a token, and a staged one once a rank. */
    static double zeroCopyRowsPerStagedRow(Geometry geometry) {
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
