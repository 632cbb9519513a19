package dev.shunt.device.internal;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.Consumer;

/** Releases resources in the reverse of the order they were taken in, whether set-up failed or their owner closes. */
public final class Cleanup implements AutoCloseable {
    private final Deque<Runnable> actions = new ArrayDeque<>();

    public void add(Runnable action) {
        actions.push(action);
    }

    /** Registers a resource and returns it. */
    public <T> T add(T resource, Consumer<? super T> release) {
        add(() -> release.accept(resource));
        return resource;
    }

    /** Moves everything to a new owner, once set-up has succeeded. */
    public Cleanup transfer() {
        Cleanup owner = new Cleanup();
        owner.actions.addAll(actions);
        actions.clear();
        return owner;
    }

    /** Runs every action, even if one throws. */
    @Override
    public void close() {
        while (!actions.isEmpty()) {
            try {
                actions.pop().run();
            } catch (RuntimeException | Error e) {
                close();
                throw e;
            }
        }
    }
}
