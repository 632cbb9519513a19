package dev.shunt.comm.internal.launch;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** One message of set-up. On the wire it is its kind (1 byte), its body's length (4), and the body. */
record Frame(byte kind, ByteBuffer body) {
    static final byte CHALLENGE = 1;
    static final byte PROOF = 2;
    static final byte HELLO = 3;
    static final byte WELCOME = 4;
    static final byte ERROR = 5;
    static final byte MESSAGE = 6;
    static final byte GIVING_UP = 7;
    static final byte NOTICE = 8;

    static Frame of(byte kind, byte[] body) {
        return new Frame(kind, ByteBuffer.wrap(body));
    }

    static Frame error(String reason) {
        return of(ERROR, reason.getBytes(StandardCharsets.UTF_8));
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
