/** A handle's placement as its kernels see it, and the choice among an expert's replicas. */
package dev.shunt.ep.kernels.internal.placement;
