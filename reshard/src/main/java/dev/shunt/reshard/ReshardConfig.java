package dev.shunt.reshard;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.internal.Require;
import java.time.Duration;
import java.util.Optional;
import java.util.OptionalInt;

/**
 * What a {@link Resharder} is created with. Immutable: each {@code with} method returns a copy, and refuses a value out
 * of range. All ranks must agree, except on the chunk, the SMs and the timeout.
 */
public final class ReshardConfig {
    private static final ReshardConfig DEFAULTS = new ReshardConfig(
            OptionalInt.empty(), 4, 64 << 10, OptionalInt.empty(), Path.AUTO, Optional.empty(), false);

    private final OptionalInt bucketBytes;
    private final int buckets;
    private final int chunkBytes;
    private final OptionalInt maxSms;
    private final Path path;
    private final Optional<Duration> timeout;
    private final boolean strict;

    /** How data reaches other ranks. The choice never shows in the result. */
    public enum Path {
        /** Directly where it can, and otherwise staged. */
        AUTO,
        /** Only between intranode ranks' windows. A plan that would stage any of its data is refused. */
        DIRECT,
        /** Always through buckets. */
        STAGED
    }

    private ReshardConfig(
            OptionalInt bucketBytes,
            int buckets,
            int chunkBytes,
            OptionalInt maxSms,
            Path path,
            Optional<Duration> timeout,
            boolean strict) {
        this.strict = strict;
        this.bucketBytes = bucketBytes;
        this.buckets = buckets;
        this.chunkBytes = chunkBytes;
        this.maxSms = maxSms;
        this.path = path;
        this.timeout = timeout;
    }

    /**
     * Four buckets of 16 MiB (64 MiB with internode peers), chunks of 64 KiB, all of the rank's SMs, and the
     * communicator's timeout.
     */
    public static ReshardConfig defaults() {
        return DEFAULTS;
    }

    /** More buckets let a sender run further ahead of its receivers. */
    public ReshardConfig withBuckets(int count) {
        checkRange("the number of buckets", count, 1, 64);
        return new ReshardConfig(bucketBytes, count, chunkBytes, maxSms, path, timeout, strict);
    }

    /** The same, with the size of each. They are all of a rank's staging. */
    public ReshardConfig withBuckets(int count, int bytes) {
        checkRange("the size of a bucket", bytes, 256, 1 << 30);
        return new ReshardConfig(OptionalInt.of(bytes), buckets, chunkBytes, maxSms, path, timeout, strict)
                .withBuckets(count);
    }

    /** How much a group of 256 threads moves at a time. Where each has many to move, it takes up to four. */
    public ReshardConfig withChunkBytes(int bytes) {
        checkRange("the size of a chunk", bytes, 512, 1 << 24);
        return new ReshardConfig(bucketBytes, buckets, bytes, maxSms, path, timeout, strict);
    }

    /** The most SMs that a run uses. */
    public ReshardConfig withMaxSms(int count) {
        checkRange("maxSms", count, 1, 1 << 16);
        return new ReshardConfig(bucketBytes, buckets, chunkBytes, OptionalInt.of(count), path, timeout, strict);
    }

    /** Whether to copy directly, or through buckets. */
    public ReshardConfig withPath(Path choice) {
        Require.nonNull(choice, "choice");
        return new ReshardConfig(bucketBytes, buckets, chunkBytes, maxSms, choice, timeout, strict);
    }

    /** How long a run waits for a peer, and a one-shot call for the other ranks to make it too. */
    public ReshardConfig withTimeout(Duration deadline) {
        Require.nonNull(deadline, "deadline");
        return new ReshardConfig(
                bucketBytes, buckets, chunkBytes, maxSms, path, Optional.of(Deadline.check(deadline)), strict);
    }

    /**
     * Whether to refuse a plan that offers a tensor which no rank wants, or that rounds FP32 without {@link
     * ReshardPlan.Builder#addRounded}. So a misspelt name cannot leave stale weights. Off by default.
     */
    public ReshardConfig withStrict(boolean refuses) {
        return new ReshardConfig(bucketBytes, buckets, chunkBytes, maxSms, path, timeout, refuses);
    }

    /** Empty unless {@link #withBuckets(int, int)} was called. */
    public OptionalInt bucketBytes() {
        return bucketBytes;
    }

    /** See {@link #withBuckets(int)}. */
    public int buckets() {
        return buckets;
    }

    /** See {@link #withChunkBytes}. */
    public int chunkBytes() {
        return chunkBytes;
    }

    /** See {@link #withMaxSms}. */
    public OptionalInt maxSms() {
        return maxSms;
    }

    /** See {@link #withPath}. */
    public Path path() {
        return path;
    }

    /** See {@link #withTimeout}. */
    public Optional<Duration> timeout() {
        return timeout;
    }

    /** See {@link #withStrict}. */
    public boolean strict() {
        return strict;
    }

    private static void checkRange(String quantity, int value, int least, int most) {
        if (value < least || value > most) {
            throw new IllegalArgumentException(
                    quantity + " must be from " + least + " to " + most + ", but is " + value);
        }
    }
}
