package dev.shunt.comm.internal.net;

/**
 * Memory that internode peers may write. Every rank has a part of the same size.
 *
 * @param id the same on every rank, and never reused
 */
public record Region(int id, long address, long bytes) {}
