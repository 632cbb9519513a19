package dev.shunt.comm.internal.memory;

import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Lifetime;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** The windows and other memory that a group or a resharder gives back while it sleeps, keeping their addresses. */
public final class SleepableMemory {
    /** Memory other than a window, which every rank has alike. */
    public interface Part {
        /** It may be asleep already. */
        void sleep();

        /** Part of a collective. */
        void wake(String call);
    }

    private final Collectives collectives;
    private final Backend backend;
    private final WaitGuard guard;
    private final Lifetime lifetime;
    private final Map<Integer, WindowPages> windows = new TreeMap<>();
    private final List<Part> parts = new ArrayList<>();

    /** The guard's kernels, and graphs that use the lifetime, are kept from running while it sleeps. */
    public SleepableMemory(Collectives collectives, Backend backend, WaitGuard guard, Lifetime lifetime) {
        this.collectives = collectives;
        this.backend = backend;
        this.guard = guard;
        this.lifetime = lifetime;
    }

    public Window add(Window window) {
        windows.values().removeIf(WindowPages::isReleased);
        windows.put(window.id(), window.pages());
        return window;
    }

    public void add(Part part, Cleanup owner) {
        parts.add(part);
        owner.add(() -> parts.remove(part));
    }

    /** Part of a collective. {@code check} may refuse, once this rank's work has run; then nothing has changed. */
    public void sleep(String call, Runnable check) {
        collectives.together(call, () -> {
            backend.synchronize();
            check.run();
            return call;
        });

        collectives.together(call, () -> {
            if (!lifetime.isAsleep()) {
                lifetime.setAsleep(true);
                guard.suspendKernels(true);
                sleepAll();
            }
            return call;
        });
    }

    /** Part of a collective. If it fails on any rank, all are left asleep, and may try again. */
    public void wake(String call) {
        if (!lifetime.isAsleep()) {
            return;
        }
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(this::sleepAll);
            List<byte[]> tickets = collectives.gather(call, this::wakeOwnParts);
            collectives.together(call, () -> {
                IntStream.range(0, tickets.size()).forEach(peer -> wakePartsOf(peer, tickets.get(peer)));
                return call;
            });
            parts.forEach(part -> part.wake(call));
            onFailure.transfer();
        }
        guard.suspendKernels(false);
        lifetime.setAsleep(false);
    }

    private void sleepAll() {
        windows.values().forEach(WindowPages::sleep);
        parts.forEach(Part::sleep);
    }

    /** A line for each window: its id, a space and its ticket. */
    private byte[] wakeOwnParts() {
        backend.synchronize(); // another framework's graph may be running on the addresses
        StringBuilder lines = new StringBuilder();
        windows.forEach((id, pages) -> lines.append(id + " " + pages.wakeOwn() + "\n"));
        return lines.toString().getBytes(StandardCharsets.UTF_8);
    }

    private void wakePartsOf(int peer, byte[] lines) {
        new String(lines, StandardCharsets.UTF_8)
                .lines()
                .map(line -> line.split(" ", 2))
                .forEach(idAndTicket -> {
                    WindowPages pages = windows.get(Integer.valueOf(idAndTicket[0]));
                    if (pages != null) {
                        pages.wakePeer(peer, idAndTicket[1]);
                    }
                });
    }
}
