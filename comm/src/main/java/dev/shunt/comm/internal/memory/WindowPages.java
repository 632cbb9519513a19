package dev.shunt.comm.internal.memory;

import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Mapping;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * This rank's mappings of a window's parts. They outlast {@link Window#close} for as long as its kernels may touch a
 * peer's. Any thread may release them; after that every call does nothing.
 */
final class WindowPages {
    private final Mapping own;
    private final Map<Integer, Mapping> peers = new HashMap<>();
    private Runnable initialize = () -> {};
    private boolean released;

    WindowPages(Mapping own) {
        this.own = own;
    }

    synchronized void add(int peer, Mapping mapping) {
        peers.put(peer, mapping);
    }

    /** No kernel may be touching it. */
    synchronized void unmap(int peer) {
        Mapping mapping = peers.remove(peer);
        if (mapping != null) {
            mapping.memory().release();
        }
    }

    synchronized void unmapPeers() {
        try (Cleanup each = new Cleanup()) {
            List.copyOf(peers.keySet()).forEach(peer -> each.add(() -> unmap(peer)));
        }
    }

    /** Gives this rank's part its first contents, now and whenever it wakes. */
    void initializeWith(Runnable fill) {
        initialize = fill;
        fill.run();
    }

    /** Comes before the memory is. */
    synchronized void release() {
        released = true;
    }

    synchronized boolean isReleased() {
        return released;
    }

    synchronized void sleep() {
        if (!released) {
            peers.values().forEach(Mapping::sleep);
            own.sleep();
        }
    }

    /** Returns its new ticket. */
    synchronized String wakeOwn() {
        if (released) {
            return "";
        }
        own.wake("");
        initialize.run();
        return own.ticket();
    }

    synchronized void wakePeer(int peer, String ticket) {
        Mapping mapping = peers.get(peer);
        if (!released && mapping != null && !ticket.isEmpty()) {
            mapping.wake(ticket);
        }
    }
}
