package dev.shunt.comm.internal.bootstrap;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;

/**
 * News of a rank that others should stop waiting for.
 *
 * <pre>
 * | kind (1) | rank (4) | guard (4) | culprit (4) | the cause, in UTF-8 |
 * </pre>
 *
 * @param guard the one that {@code FAILED}
 * @param culprit the rank that it was waiting for, or else itself
 * @param cause words that any rank could give after "because"
 */
public record FailureNotice(Kind kind, int rank, int guard, int culprit, String cause) {
    private static final int HEADER_BYTES = 1 + 3 * Integer.BYTES;
    private static final int MOST_CAUSE_CHARS = 4096;

    public enum Kind {
        /** It closed its communicator, with nothing amiss. */
        LEFT,
        /** It was aborted, or closed after a failure. */
        QUIT,
        /** Its connection ended with neither of those. */
        DIED,
        /** It is still there, but one of its groups or resharders has stopped. */
        FAILED
    }

    private static final List<Kind> KINDS = List.of(Kind.values());

    public static FailureNotice of(Kind kind, int rank, String cause) {
        return new FailureNotice(kind, rank, 0, rank, cause);
    }

    /** Whether the rank will make no more collective calls. */
    public boolean isDeparture() {
        return kind != Kind.FAILED;
    }

    public byte[] toBytes() {
        byte[] text =
                cause.substring(0, Math.min(cause.length(), MOST_CAUSE_CHARS)).getBytes(StandardCharsets.UTF_8);
        return ByteBuffer.allocate(HEADER_BYTES + text.length)
                .put((byte) KINDS.indexOf(kind))
                .putInt(rank)
                .putInt(guard)
                .putInt(culprit)
                .put(text)
                .array();
    }

    public static FailureNotice parse(ByteBuffer bytes, int ranks) throws IOException {
        if (bytes.remaining() < HEADER_BYTES) {
            throw new IOException("it sent a notice that is cut short");
        }
        int kind = bytes.get();
        int rank = bytes.getInt();
        int guard = bytes.getInt();
        int culprit = bytes.getInt();
        if (kind < 0 || kind >= KINDS.size() || Math.min(rank, culprit) < 0 || Math.max(rank, culprit) >= ranks) {
            throw new IOException("it sent a notice that is garbled");
        }
        return new FailureNotice(
                KINDS.get(kind),
                rank,
                guard,
                culprit,
                StandardCharsets.UTF_8.decode(bytes).toString());
    }
}
