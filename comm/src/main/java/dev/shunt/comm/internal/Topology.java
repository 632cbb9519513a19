package dev.shunt.comm.internal;

import org.jspecify.annotations.Nullable;

/**
 * Where a rank stands among its peers.
 *
 * @param ranksOnDevice ranks of this process that share its device, itself included
 * @param firstOnDevice whether it is the lowest of those
 * @param oneDevice whether all ranks do, so that no link lies between them
 * @param readsWell whether reading from peers is about as fast as writing to them
 * @param process the same object for all ranks of this process that may wait on one another; null if it is alone
 */
public record Topology(
        int ranksOnDevice,
        boolean firstOnDevice,
        boolean oneDevice,
        boolean readsWell,
        @Nullable Object process) {}
