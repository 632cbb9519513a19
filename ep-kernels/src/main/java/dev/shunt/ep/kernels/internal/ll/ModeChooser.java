package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.launch.Strategy;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/** Chooses the {@link Mode} of each call, from what this rank alone knows: its batch, and where its tensors are. */
public final class ModeChooser {
    private final Strategy strategy;
    private final boolean expertMajor;
    private final boolean isAlone;
    private final boolean twoLaunches;
    private final boolean goesDirect;
    private final int always;

    // The largest batches that go these ways; -1 if none does.
    private final int markedTokens;
    private final int markedSumTokens;
    private final int directTokens;

    /** With {@code twoLaunches}, an exchange comes between the send and the receive of every call. */
    public ModeChooser(Strategy strategy, boolean twoLaunches) {
        Geometry geometry = strategy.geometry();
        this.strategy = strategy;
        this.twoLaunches = twoLaunches;
        expertMajor = geometry.isExpertMajor();
        isAlone = geometry.ranks() == 1 && !geometry.config().masking();
        boolean chooses = strategy.zeroCopy() == ZeroCopy.AUTO
                && geometry.config().transfer() != Transfer.PULL
                && strategy.directPays();
        goesDirect = (chooses || geometry.mayDeliver()) && geometry.ranks() <= Arguments.MOST_DIRECT_RANKS;
        always = geometry.handle().workspace() ? Mode.WORKSPACE : 0;

        // Polling a word that a peer is writing needs native atomics. A link that reads well is one that has them.
        boolean marks = strategy.readsWell() && BufferLayout.markedBytes(geometry) > 0;
        markedTokens = marks ? BufferLayout.markedTokens(geometry) : -1;
        markedSumTokens = marks ? BufferLayout.markedSumTokens(geometry) : -1;

        // In the expert-major layout a source needs its peers' counts before it sends, and so must count in one chunk.
        directTokens = expertMajor ? Arguments.mostDirectTokens(geometry) : Integer.MAX_VALUE;
    }

    /** Whether every source needs every count of the lower ones. All ranks agree on this. */
    boolean sharesCounts() {
        return expertMajor && goesDirect;
    }

    /** The largest batch that can go direct; -1 if none can. */
    int mostDirectTokens() {
        return isAlone ? Integer.MAX_VALUE : goesDirect ? directTokens : -1;
    }

    /**
     * With zero-copy {@code ON}. A rank that can receive no row offers its output either way, for no peer writes it.
     */
    int ofUnstagedDispatch(int batch, long inputOffset, long outputOffset, boolean receivesNothing) {
        if (isAlone || (batch <= mostDirectTokens() && strategy.delivers(batch, inputOffset, outputOffset))) {
            return always | Mode.DIRECT | Mode.OFFERS_OUTPUT | Mode.DELIVERS_OWN;
        }
        return always
                | Mode.ZERO_COPY
                | (expertMajor ? 0 : Mode.DELIVERS_OWN)
                | (receivesNothing ? Mode.OFFERS_OUTPUT : 0);
    }

    /** Otherwise. The offsets are in windows, or {@code NO_WINDOW}. */
    public int ofDispatch(int batch, long inputOffset, long outputOffset, boolean isSplit) {
        boolean split = isSplit || twoLaunches;
        if (isAlone && !split) {
            return always | Mode.DIRECT | Mode.DELIVERS_OWN;
        }
        boolean offers = goesDirect && outputOffset != WindowTable.NO_WINDOW && (!split || always == Mode.WORKSPACE);
        int path;
        if (batch <= markedTokens) {
            path = Mode.MARKED;
        } else if (offers && !split && batch <= directTokens) {
            path = Mode.DIRECT;
        } else {
            path = stagedPath(offers ? WindowTable.NO_WINDOW : inputOffset, split); // a header has one offset
        }

        // Own rows need no counts in the rank-major layout.
        boolean deliversOwn = !split && (path == Mode.DIRECT || !expertMajor);
        return always
                | path
                | (offers ? Mode.OFFERS_OUTPUT : 0)
                | (deliversOwn ? Mode.DELIVERS_OWN : 0)
                | (batch <= markedSumTokens ? Mode.WANTS_MARKED : 0);
    }

    private int stagedPath(long inputOffset, boolean split) {
        long header = strategy.dispatchHeader(inputOffset, split);
        if (TransferFlags.isZeroCopy(header)) {
            return Mode.ZERO_COPY;
        }
        return TransferFlags.isPushed(header) ? 0 : Mode.PULLED;
    }

    /** For the sources that have not asked for marked partial sums. */
    public int ofCombine(long inputOffset, boolean split) {
        return always | (TransferFlags.isZeroCopy(strategy.combineHeader(inputOffset, split)) ? Mode.ZERO_COPY : 0);
    }
}
