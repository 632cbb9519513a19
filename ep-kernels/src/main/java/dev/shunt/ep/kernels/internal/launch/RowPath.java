package dev.shunt.ep.kernels.internal.launch;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.ep.kernels.internal.args.TransferFlags;

/** How an operation's rows reached near peers. */
public enum RowPath {
    PULL,
    PUSH,
    /** Read from the caller's input. */
    WINDOW,
    /** Written into the caller's output. */
    DIRECT,
    /** Combine's shares, through the inbox. */
    STAGED,
    /** Pushed into staging, where they announce themselves. */
    MARKED;

    /** For ranks that all call alike. */
    public static RowPath ofDispatch(long note, long offer) {
        if (TransferFlags.isLent(note)) {
            return WINDOW;
        }
        if (TransferFlags.isDirect(note) && offer != WindowTable.NO_PLACE) {
            return DIRECT;
        }
        return TransferFlags.isPushed(note) ? PUSH : PULL;
    }

    public static RowPath ofCombine(long note) {
        return TransferFlags.isLent(note) ? WINDOW : STAGED;
    }
}
