/** Waits with deadlines, the faults that kernels report, and finding the rank at the root of a failure. */
package dev.shunt.comm.internal.failure;
