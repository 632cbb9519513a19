package dev.shunt.comm.internal.bootstrap;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Trace;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.function.Supplier;

/** Set-up steps that succeed or fail on all ranks together. */
public final class Collectives {
    private static final byte SUCCEEDED = 0;
    private static final byte FAILED = 1;

    private final Bootstrap bootstrap;
    private final Duration timeout;

    public Collectives(Bootstrap bootstrap, Duration timeout) {
        this.bootstrap = bootstrap;
        this.timeout = timeout;
    }

    /** The same, with another deadline. */
    public Collectives within(Duration deadline) {
        return new Collectives(bootstrap, deadline);
    }

    /** The first step of a call, for which ranks have this long to arrive. It checks as {@link #agree} does. */
    public void open(String call, Map<String, ?> fields, Duration deadline) {
        agree(call, true, fields, deadline);
    }

    /** Checks that all ranks are in {@code call} with equal {@code fields}; if not, all name the first difference. */
    public void agree(String call, Map<String, ?> fields) {
        agree(call, false, fields, timeout);
    }

    private void agree(String call, boolean opensCall, Map<String, ?> fields, Duration deadline) {
        StringJoiner mine = new StringJoiner("\n").add("the call=" + call);
        fields.forEach((name, value) -> mine.add(name + "=" + value));
        byte[] message = mine.toString().getBytes(StandardCharsets.UTF_8);
        List<byte[]> all = bootstrap.allGather(new Contribution(call, opensCall, message), deadline);
        for (int rank = 1; rank < all.size(); rank++) {
            if (!Arrays.equals(all.get(0), all.get(rank))) {
                throw Trace.error(new IllegalArgumentException("rank " + bootstrap.rank() + ": ranks disagree on "
                        + difference(all.get(0), all.get(rank), rank) + "; every rank must call " + call + " alike"));
            }
        }
    }

    /** Runs a step that may fail on any rank, and returns what it gave on each. */
    public List<byte[]> gather(String call, Supplier<byte[]> step) {
        byte[] result;
        try {
            result = step.get();
        } catch (RuntimeException | Error e) { // such as a full heap, after which the ranks must still be in step
            try {
                allGather(call, tagged(FAILED, String.valueOf(e.getMessage()).getBytes(StandardCharsets.UTF_8)));
            } catch (ShuntException unheard) {
                e.addSuppressed(unheard);
            }
            throw e;
        }
        List<byte[]> results = new ArrayList<>();
        for (byte[] outcome : allGather(call, tagged(SUCCEEDED, result))) {
            byte[] body = Arrays.copyOfRange(outcome, 1, outcome.length);
            if (outcome[0] != SUCCEEDED) {
                throw new ShuntException("rank " + bootstrap.rank() + ": " + call + " failed on rank " + results.size()
                        + ": " + new String(body, StandardCharsets.UTF_8));
            }
            results.add(body);
        }
        return results;
    }

    /** Runs a step that may fail on any rank. What it takes should go on a {@link Cleanup} of the caller's. */
    public <T> T together(String call, Supplier<T> step) {
        List<T> result = new ArrayList<>();
        gather(call, () -> {
            result.add(step.get());
            return new byte[0];
        });
        return result.get(0);
    }

    /** Of the ranks' values. */
    public long greatest(String call, long own) {
        return allGather(call, ByteBuffer.allocate(Long.BYTES).putLong(own).array()).stream()
                .mapToLong(theirs -> ByteBuffer.wrap(theirs).getLong())
                .max()
                .orElseThrow();
    }

    /** See {@link Bootstrap#failedOnAll}. */
    public boolean failedOnAll() {
        return bootstrap.failedOnAll();
    }

    /** For a step that cannot fail. */
    public List<byte[]> allGather(String call, byte[] message) {
        return bootstrap.allGather(new Contribution(call, false, message), timeout);
    }

    private static byte[] tagged(byte tag, byte[] body) {
        return ByteBuffer.allocate(1 + body.length).put(tag).put(body).array();
    }

    private static String difference(byte[] ofFirst, byte[] ofOther, int other) {
        List<String> first = new String(ofFirst, StandardCharsets.UTF_8).lines().toList();
        List<String> second =
                new String(ofOther, StandardCharsets.UTF_8).lines().toList();
        for (int line = 0; line < Math.min(first.size(), second.size()); line++) {
            if (!first.get(line).equals(second.get(line))) {
                String[] left = first.get(line).split("=", 2);
                String[] right = second.get(line).split("=", 2);
                return left[0] + ": rank 0 has " + left[left.length - 1] + ", but rank " + other + " has "
                        + right[right.length - 1];
            }
        }
        return "the number of settings: rank " + other + " may be running another version of Shunt than rank 0";
    }
}
