package dev.shunt.reshard.internal.refit;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * What a rank tells the others at each turn of a refit. A <em>stamp</em> is a random number that names one run, since a
 * caller may use a version twice.
 */
public final class RankState {
    public static final long NO_STAMP = 0;

    /** Whether it has targets. */
    public boolean wants;
    /** Whether its plan is for the ranks that are there now. */
    public boolean planned;
    /** Whether it is a source that still hopes for a rank to join. */
    public boolean awaitsRanks;
    /** Of a source: the caller's version, the stamp that it proposes for it, and that of its baseline. */
    public long version;

    public long proposed = NO_STAMP;
    public long baseline = NO_STAMP;
    /** The stamp of what its targets hold, unless a checksum says otherwise. */
    public long held = NO_STAMP;
    /** How many passes have been made since ranks last came or went. */
    public int passes;
    /** Why the last of them failed here; empty if it did not. */
    public String failure = "";
    /** Whether it has been sent every element in this run. */
    public boolean gotAll;
    /** What it has sent in this run. */
    public long linkBytes;

    public long networkBytes;
    /** By peer: the checksums of what it sent and received in the last pass, if that ended well. */
    public final Map<Integer, Long> sent = new TreeMap<>();

    public final Map<Integer, Long> received = new TreeMap<>();

    public boolean isSource() {
        return proposed != NO_STAMP;
    }

    public byte[] toBytes() {
        byte[] text = failure.getBytes(StandardCharsets.UTF_8);
        ByteBuffer out =
                ByteBuffer.allocate(128 + (sent.size() + received.size()) * (Integer.BYTES + Long.BYTES) + text.length);
        List.of(wants, planned, awaitsRanks, gotAll).forEach(flag -> out.put((byte) (flag ? 1 : 0)));
        List.of(version, proposed, baseline, held, linkBytes, networkBytes).forEach(out::putLong);
        out.putInt(passes);
        for (Map<Integer, Long> sums : List.of(sent, received)) {
            out.putInt(sums.size());
            sums.forEach((peer, sum) -> out.putInt(peer).putLong(sum));
        }
        return Arrays.copyOf(out.put(text).array(), out.position());
    }

    public static RankState of(byte[] bytes) {
        ByteBuffer in = ByteBuffer.wrap(bytes);
        RankState state = new RankState();
        state.wants = in.get() != 0;
        state.planned = in.get() != 0;
        state.awaitsRanks = in.get() != 0;
        state.gotAll = in.get() != 0;
        state.version = in.getLong();
        state.proposed = in.getLong();
        state.baseline = in.getLong();
        state.held = in.getLong();
        state.linkBytes = in.getLong();
        state.networkBytes = in.getLong();
        state.passes = in.getInt();
        for (Map<Integer, Long> sums : List.of(state.sent, state.received)) {
            for (int left = in.getInt(); left > 0; left--) {
                sums.put(in.getInt(), in.getLong());
            }
        }
        state.failure = StandardCharsets.UTF_8.decode(in).toString();
        return state;
    }
}
