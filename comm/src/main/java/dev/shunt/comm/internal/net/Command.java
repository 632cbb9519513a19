package dev.shunt.comm.internal.net;

/** What is left to do of a put or a signal. The proxy reuses these, so that it allocates nothing. */
final class Command {
    int peer;
    int region;
    long offset;
    /** Or a signal's value. */
    long source;
    /** 0 for a signal. */
    long bytes;

    void copyFrom(Command other) {
        peer = other.peer;
        region = other.region;
        offset = other.offset;
        source = other.source;
        bytes = other.bytes;
    }

    /** Hands the transport what it will take, and says whether that was all. */
    boolean offerTo(Transport transport) {
        if (bytes == 0) {
            return transport.signal(peer, region, offset, source);
        }
        long taken;
        do {
            taken = transport.put(peer, region, offset, source, bytes);
            offset += taken;
            source += taken;
            bytes -= taken;
        } while (taken > 0 && bytes > 0);
        return bytes == 0;
    }
}
