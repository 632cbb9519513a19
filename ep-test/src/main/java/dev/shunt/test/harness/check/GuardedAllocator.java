package dev.shunt.test.harness.check;

import dev.shunt.device.DType;

/** Makes a guarded tensor. */
public interface GuardedAllocator {
    GuardedTensor allocate(String name, DType dtype, long... shape);
}
