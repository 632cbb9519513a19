package dev.shunt.comm.internal.net;

/**
 * A put to one peer, and then a signal that the peer sees only after it; either may be left out. Commands are reused,
 * so that nothing is allocated.
 */
public final class Command {
    /** The {@link #signalOffset} of a command with no signal. */
    public static final long NO_SIGNAL = -1;

    public int peer;
    public int region;
    /** In the peer's part of the region. */
    public long offset;
    /** In this rank's part. */
    public long source;

    public long bytes;
    public int signalRegion;
    public long signalOffset = NO_SIGNAL;
    public long value;

    /** Starts afresh. */
    public Command to(int rank) {
        peer = rank;
        return put(0, 0, 0, 0).signal(0, NO_SIGNAL, 0);
    }

    public Command put(int inRegion, long toOffset, long fromOffset, long length) {
        region = inRegion;
        offset = toOffset;
        source = fromOffset;
        bytes = length;
        return this;
    }

    public Command signal(int inRegion, long atOffset, long word) {
        signalRegion = inRegion;
        signalOffset = atOffset;
        value = word;
        return this;
    }

    public boolean signals() {
        return signalOffset != NO_SIGNAL;
    }

    /** Drops the start of the put, which a transport has taken. */
    public void advance(long taken) {
        put(region, offset + taken, source + taken, bytes - taken);
    }

    void copyFrom(Command other) {
        to(other.peer)
                .put(other.region, other.offset, other.source, other.bytes)
                .signal(other.signalRegion, other.signalOffset, other.value);
    }
}
