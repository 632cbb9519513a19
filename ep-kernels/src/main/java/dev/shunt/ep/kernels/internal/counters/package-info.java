/** A group's counters of rows, bytes and waits. */
package dev.shunt.ep.kernels.internal.counters;
