package dev.shunt.bench.timing;

/** How often work is run before it is timed, how often it is timed, and what to do after each. */
public record Replays(int warmups, int timed, Runnable afterEach) {
    private static final int MOST = 100_000;

    /** Refuses a count that is out of range, naming its flag. */
    public static Replays of(int warmups, String timedFlag, int timed) {
        checkRange("--warmup", warmups, 0);
        checkRange(timedFlag, timed, 1);
        return new Replays(warmups, timed, () -> {});
    }

    public Replays followedBy(Runnable action) {
        return new Replays(warmups, timed, action);
    }

    private static void checkRange(String flag, int value, int least) {
        if (value < least || value > MOST) {
            throw new IllegalArgumentException(flag + " must be from " + least + " to " + MOST + ", but is " + value);
        }
    }
}
