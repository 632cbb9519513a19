package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.Contribution;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import org.jspecify.annotations.Nullable;

/** One message of set-up. On the wire it is its kind (1 byte), its body's length (4), and the body. */
record ControlFrame(byte kind, ByteBuffer body) {
    static final byte CHALLENGE = 1;
    static final byte PROOF = 2;
    static final byte HELLO = 3;
    static final byte WELCOME = 4;
    static final byte ERROR = 5;
    static final byte MESSAGE = 6;
    static final byte GIVING_UP = 7;
    static final byte NOTICE = 8;
    static final byte REFUSAL = 9;
    // Only in an elastic job.
    static final byte ASKING = 10;
    static final byte JOB = 11;
    static final byte APPLYING = 12;
    static final byte FOLLOWING = 13;
    static final byte DECISION = 14;
    static final byte LOST = 15;
    static final byte EXPELLED = 16;
    static final byte HEARTBEAT = 17;

    static ControlFrame of(byte kind, byte[] body) {
        return new ControlFrame(kind, ByteBuffer.wrap(body));
    }

    static ControlFrame error(String reason) {
        return ofText(ERROR, reason);
    }

    static ControlFrame ofText(byte kind, String text) {
        return of(kind, text.getBytes(StandardCharsets.UTF_8));
    }

    /** {@code | opens the call (1) | the call's length (1) | the call | the message |} */
    static ControlFrame of(Contribution contribution) {
        byte[] call = contribution.call().getBytes(StandardCharsets.UTF_8);
        ByteBuffer body = ByteBuffer.allocate(2 + call.length + contribution.message().length)
                .put((byte) (contribution.opensCall() ? 1 : 0))
                .put((byte) call.length)
                .put(call)
                .put(contribution.message());
        return new ControlFrame(MESSAGE, body.flip());
    }

    /** Null if it is garbled. */
    @Nullable
    Contribution takeContribution() {
        if (kind != MESSAGE || body.remaining() < 2) {
            return null;
        }
        boolean opensCall = body.get() != 0;
        int callBytes = Byte.toUnsignedInt(body.get());
        return callBytes > body.remaining()
                ? null
                : new Contribution(
                        new String(take(callBytes), StandardCharsets.UTF_8), opensCall, take(body.remaining()));
    }

    boolean is(byte expectedKind, int bytes) {
        return kind == expectedKind && body.remaining() == bytes;
    }

    /** Consumes the next bytes of the body. */
    byte[] take(int bytes) {
        byte[] taken = new byte[bytes];
        body.get(taken);
        return taken;
    }

    String text() {
        return StandardCharsets.UTF_8.decode(body.duplicate()).toString();
    }
}
