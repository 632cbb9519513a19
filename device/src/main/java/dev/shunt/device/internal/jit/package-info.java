/** Compiles kernels at run time, through a cache on disk. */
package dev.shunt.device.internal.jit;
