package dev.shunt.comm.internal;

import java.util.concurrent.locks.ReentrantLock;

/** Keeps memory from being freed under a host kernel, when one thread closes what another is still using. */
public final class Gate {
    private final ReentrantLock inside = new ReentrantLock();
    private boolean shut;

    /** False if it is shut. Otherwise {@link #leave} must follow. */
    public boolean enter() {
        inside.lock();
        boolean open = !shut;
        if (!open) {
            inside.unlock();
        }
        return open;
    }

    public void leave() {
        inside.unlock();
    }

    /** Waits for a kernel that is inside, after {@code hurry} has ended its waits. */
    void shut(Runnable hurry) {
        if (!inside.tryLock()) {
            hurry.run();
            inside.lock();
        }
        shut = true;
        inside.unlock();
    }
}
