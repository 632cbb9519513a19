/** Which ranks a group still counts, the barrier that decides it, and routing around the others. */
package dev.shunt.ep.kernels.internal.mask;
