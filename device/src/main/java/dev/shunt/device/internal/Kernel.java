package dev.shunt.device.internal;

import dev.shunt.device.Stream;
import java.nio.ByteBuffer;

/** A loaded kernel with an argument struct of its own. One thread at a time may use it. */
public interface Kernel {
    /** The struct's bytes. They keep their values between launches, and a launch takes a copy. */
    ByteBuffer arguments();

    /** Allocates nothing. The stream must be one that the kernel's backend drives. */
    void launch(int blocks, Stream stream);
}
