package dev.shunt.comm.internal.bootstrap;

import java.time.Duration;
import java.util.Optional;

/**
 * One rank's part of an all-gather.
 *
 * @param call the user's call, which may take several all-gathers
 * @param opensCall whether this is the first of them
 * @param patience in an elastic job: how long it waits before the ranks that have not come are expelled, however many
 */
@SuppressWarnings("ArrayRecordComponent") // never compared
public record Contribution(String call, boolean opensCall, byte[] message, Optional<Duration> patience) {
    public Contribution(String call, boolean opensCall, byte[] message) {
        this(call, opensCall, message, Optional.empty());
    }
}
