package dev.shunt.device.internal.jit;

import java.nio.ByteBuffer;

/**
 * A compiled kernel.
 *
 * @param symbol the kernel's mangled name in the cubin
 */
public record Binary(String symbol, ByteBuffer cubin) {}
