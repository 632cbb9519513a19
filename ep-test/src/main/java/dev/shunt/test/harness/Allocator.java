package dev.shunt.test.harness;

import dev.shunt.device.DType;

/** Makes a guarded tensor. */
public interface Allocator {
    GuardedTensor allocate(String name, DType dtype, long... shape);
}
