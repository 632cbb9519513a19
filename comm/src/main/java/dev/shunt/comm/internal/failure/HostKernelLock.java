package dev.shunt.comm.internal.failure;

import java.nio.ByteBuffer;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;

/** Keeps memory from being freed under a host kernel, when one thread closes what another is still using. */
public final class HostKernelLock {
    private final ReentrantLock inside = new ReentrantLock();
    private boolean shut;

    /** The same kernel, which does nothing after {@link #shut}. */
    public Consumer<ByteBuffer> around(Consumer<ByteBuffer> kernel) {
        return arguments -> {
            inside.lock();
            try {
                if (!shut) {
                    kernel.accept(arguments);
                }
            } finally {
                inside.unlock();
            }
        };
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
