package dev.shunt.reshard.internal.refit;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A source's copy of what it last sent. It outlives a plan, so that a replica's coming or going costs no full run. */
public final class Baseline implements AutoCloseable {
    private final Backend device;
    private final boolean onHost;
    private final Cleanup memory = new Cleanup();
    private final Map<List<Object>, Long> addresses = new HashMap<>();
    private long bytes;
    private long stamp = RankState.NO_STAMP;

    public Baseline(Backend device, boolean onHost) {
        this.device = device;
        this.onHost = onHost;
    }

    /** Makes room for these pieces, which are given with their bytes. What it holds is kept unless one is new. */
    public void fit(Map<List<Object>, Long> pieces) {
        addresses.keySet().retainAll(pieces.keySet());
        if (addresses.size() == pieces.size()) {
            return;
        }
        close();
        long total = pieces.values().stream().mapToLong(Baseline::padded).sum();
        long address = memory.add(
                        onHost ? device.allocateMapped(total) : device.allocateBytes(total), Allocation::release)
                .address();
        for (Map.Entry<List<Object>, Long> piece : pieces.entrySet()) {
            addresses.put(piece.getKey(), address + bytes);
            bytes += padded(piece.getValue());
        }
    }

    public long addressOf(List<Object> piece) {
        return requireNonNull(addresses.get(piece));
    }

    public long bytes() {
        return bytes;
    }

    /** Of the run whose values it holds. */
    public long stamp() {
        return stamp;
    }

    public void holds(long run) {
        stamp = run;
    }

    @Override
    public void close() {
        stamp = RankState.NO_STAMP;
        bytes = 0;
        addresses.clear();
        memory.close();
    }

    private static long padded(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
