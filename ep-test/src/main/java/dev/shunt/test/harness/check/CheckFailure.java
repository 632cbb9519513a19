package dev.shunt.test.harness.check;

/** The library did not do what the contract says. */
public final class CheckFailure extends RuntimeException {
    private static final long serialVersionUID = 1L;

    public CheckFailure(String message) {
        super(message);
    }
}
