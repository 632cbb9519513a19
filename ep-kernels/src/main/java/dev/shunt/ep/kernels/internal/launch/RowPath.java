package dev.shunt.ep.kernels.internal.launch;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.ep.kernels.internal.args.TransferFlags;

/** How an operation's rows reached intranode peers. */
public enum RowPath {
    PULL,
    PUSH,
    /** Read from the caller's input. */
    WINDOW,
    /** Written into the caller's output. */
    DIRECT,
    /** Combine's partial sums, through the receive buffer. */
    STAGED,
    /** Pushed into staging, where they announce themselves. */
    MARKED;

    /** For ranks that all call alike. */
    public static RowPath ofDispatch(long header, long offer) {
        if (TransferFlags.isZeroCopy(header)) {
            return WINDOW;
        }
        if (TransferFlags.isDirect(header) && offer != WindowTable.NO_WINDOW) {
            return DIRECT;
        }
        return TransferFlags.isPushed(header) ? PUSH : PULL;
    }

    public static RowPath ofCombine(long header) {
        return TransferFlags.isZeroCopy(header) ? WINDOW : STAGED;
    }
}
