package dev.shunt.device;

import dev.shunt.device.internal.Trace;

/**
 * Something failed that the caller's arguments could not have foretold: a peer, the driver, the compiler, memory. A
 * call that is wrong in itself throws {@link IllegalArgumentException} or {@link IllegalStateException} instead.
 */
public class ShuntException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    /** The message gives what failed, and the way out. */
    public ShuntException(String message) {
        super(message);
        Trace.error(this);
    }

    /** The same, with what was caught. */
    public ShuntException(String message, Throwable cause) {
        super(message, cause);
        Trace.error(this);
    }
}
