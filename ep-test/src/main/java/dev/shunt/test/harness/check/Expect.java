package dev.shunt.test.harness.check;

import dev.shunt.device.ShuntException;
import java.util.Arrays;
import java.util.List;

/** Assertions for checks that run outside a test framework. */
public final class Expect {
    private Expect() {}

    public static void that(boolean condition, String claim) {
        if (!condition) {
            throw new CheckFailure("expected that " + claim);
        }
    }

    public static void equal(Object got, Object expected, String what) {
        if (!got.equals(expected)) {
            throw new CheckFailure(what + " is " + got + ", but should be " + expected);
        }
    }

    /** Expects a bad argument to be refused, with all of {@code phrases}. */
    public static void refused(Runnable call, String... phrases) {
        refusal(IllegalArgumentException.class, call, phrases);
    }

    /** Expects a group's failure from {@code check}, or already from {@code call} if a faster rank has reported it. */
    public static void failure(Runnable call, Runnable check, String... phrases) {
        Runnable both = () -> {
            call.run();
            check.run();
        };
        refusal(ShuntException.class, both, phrases);
    }

    /** Expects an exception of {@code type} whose message has all of {@code phrases}. */
    public static void refusal(Class<? extends RuntimeException> type, Runnable call, String... phrases) {
        String wanted = type.getSimpleName() + " saying " + List.of(phrases);
        try {
            call.run();
        } catch (RuntimeException e) {
            if (type.isInstance(e) && Arrays.stream(phrases).allMatch(String.valueOf(e.getMessage())::contains)) {
                return;
            }
            throw new CheckFailure("expected " + wanted + ", but got " + e);
        }
        throw new CheckFailure("expected " + wanted + ", but the call succeeded");
    }
}
