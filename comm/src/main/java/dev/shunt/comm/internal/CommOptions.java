package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator.Allocator;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.environment.Settings;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.UUID;
import org.jspecify.annotations.Nullable;

/**
 * What a communicator passes on to those that are split from it.
 *
 * @param token the job's secret; empty if there is none
 * @param node what the user calls this rank's node
 * @param inElasticJob whether it, or a communicator that it was split from, is elastic
 */
public record CommOptions(
        Settings settings,
        Duration timeout,
        @Nullable Allocator allocator,
        String token,
        String node,
        int ranksPerNode,
        boolean inElasticJob) {
    public static CommOptions of(Settings settings, @Nullable Allocator allocator, int ranksPerNode) {
        Transports.chosenIn(settings); // a misspelt name is refused even where no peer is internode
        asksForCounters(settings);
        String token = settings.text("SHUNT_TOKEN").orElse("");
        String node = settings.text("SHUNT_NODE").orElse("");
        return new CommOptions(
                settings, Deadline.defaultTimeout(settings), allocator, token, node, ranksPerNode, false);
    }

    /** With the node settled, as a short name that is safe to send. */
    public CommOptions forRank(int rank) {
        UUID name = UUID.nameUUIDFromBytes((node + "/" + rank / ranksPerNode).getBytes(StandardCharsets.UTF_8));
        return new CommOptions(settings, timeout, allocator, token, name.toString(), ranksPerNode, inElasticJob);
    }

    static boolean asksForCounters(Settings settings) {
        return settings.number("SHUNT_COUNTERS", 0, 1).orElse(0L) == 1;
    }

    CommOptions withTimeout(Duration deadline) {
        return new CommOptions(settings, deadline, allocator, token, node, ranksPerNode, inElasticJob);
    }

    CommOptions withToken(String secret) {
        return new CommOptions(settings, timeout, allocator, secret, node, ranksPerNode, inElasticJob);
    }

    CommOptions forElasticJob() {
        return new CommOptions(settings, timeout, allocator, token, node, ranksPerNode, true);
    }

    @Override
    public String toString() {
        return "CommOptions[timeout=" + timeout + "]"; // never the token
    }
}
