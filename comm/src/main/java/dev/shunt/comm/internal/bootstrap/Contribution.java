package dev.shunt.comm.internal.bootstrap;

/**
 * One rank's part of an all-gather.
 *
 * @param call the user's call, which may take several all-gathers
 * @param opensCall whether this is the first of them
 */
@SuppressWarnings("ArrayRecordComponent") // never compared
public record Contribution(String call, boolean opensCall, byte[] message) {}
