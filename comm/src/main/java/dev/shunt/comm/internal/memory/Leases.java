package dev.shunt.comm.internal.memory;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.device.internal.Cleanup;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Memory that peers reach by an id. Ranks close it when they like, and a peer may touch it until all have; so it is
 * released at the first collective call that finds that they have.
 */
public final class Leases implements AutoCloseable {
    private final Collectives collectives;
    private final BitSet open = new BitSet();
    private final Map<Integer, Cleanup> held = new HashMap<>();

    public Leases(Collectives collectives) {
        this.collectives = collectives;
    }

    /** Holds {@code memory} until {@code owner} has been cleaned up here, and its counterparts on all other ranks. */
    public void hold(int id, Cleanup memory, Cleanup owner) {
        held.put(id, memory);
        setOpen(id, true);
        owner.add(() -> setOpen(id, false));
    }

    private synchronized void setOpen(int id, boolean isOpen) {
        open.set(id, isOpen);
    }

    private synchronized byte[] openIds() {
        return open.toByteArray();
    }

    /** Part of a collective: releases what no rank has open, and returns the ids that some rank has. */
    public BitSet releaseUnused(String call) {
        BitSet used = new BitSet();
        collectives.gather(call, this::openIds).forEach(theirs -> used.or(BitSet.valueOf(theirs)));
        for (int id : List.copyOf(held.keySet())) {
            if (!used.get(id)) {
                requireNonNull(held.remove(id)).close();
            }
        }
        return used;
    }

    @Override
    public void close() {
        held.values().forEach(Cleanup::close);
    }
}
