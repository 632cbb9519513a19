package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator.Allocator;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * What a communicator passes on to those that are split from it.
 *
 * @param token the job's secret; empty if there is none
 */
public record TeamOptions(Duration timeout, @Nullable Allocator allocator, String token) {
    TeamOptions withTimeout(Duration deadline) {
        return new TeamOptions(deadline, allocator, token);
    }

    TeamOptions withToken(String secret) {
        return new TeamOptions(timeout, allocator, secret);
    }

    @Override
    public String toString() {
        return "TeamOptions[timeout=" + timeout + "]"; // never the token
    }
}
