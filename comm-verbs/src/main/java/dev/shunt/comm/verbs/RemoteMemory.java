package dev.shunt.comm.verbs;

import java.nio.ByteBuffer;

/** What a peer needs to write to registered memory. */
record RemoteMemory(long address, int key) {
    static RemoteMemory parse(byte[] descriptor) {
        ByteBuffer fields = ByteBuffer.wrap(descriptor);
        return new RemoteMemory(fields.getLong(), fields.getInt());
    }

    byte[] format() {
        return ByteBuffer.allocate(Long.BYTES + Integer.BYTES)
                .putLong(address)
                .putInt(key)
                .array();
    }
}
