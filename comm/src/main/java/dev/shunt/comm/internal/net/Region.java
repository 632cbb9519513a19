package dev.shunt.comm.internal.net;

/**
 * Memory that internode peers may write. Every rank has a part of the same size.
 *
 * @param id the same on every rank, and never reused
 * @param holdsSignals whether writes to it must land after all earlier ones
 */
public record Region(int id, long address, long bytes, boolean holdsSignals) {}
