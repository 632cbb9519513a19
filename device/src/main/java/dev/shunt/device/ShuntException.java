package dev.shunt.device;

/**
 * Something failed that the caller's arguments could not have foretold: a peer, the driver, the compiler, memory. A
 * call that is wrong in itself throws {@link IllegalArgumentException} or {@link IllegalStateException} instead.
 */
public class ShuntException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    public ShuntException(String message) {
        super(message);
    }

    public ShuntException(String message, Throwable cause) {
        super(message, cause);
    }
}
