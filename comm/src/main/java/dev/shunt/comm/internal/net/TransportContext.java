package dev.shunt.comm.internal.net;

import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.failure.FailureDetector;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.environment.Settings;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;

/** What a transport needs to know of the rank that starts it. */
public record TransportContext(
        int rank,
        Topology topology,
        Backend backend,
        Collectives collectives,
        Settings settings,
        Duration timeout,
        String token,
        boolean inElasticJob,
        FailureDetector detector) {
    public int size() {
        return topology.members().size();
    }

    /** Those that are not vacant. */
    public List<Integer> internodePeers() {
        return topology.internodePeers().stream()
                .filter(peer -> !topology.isVacant(peer))
                .toList();
    }

    @Override
    public String toString() {
        return "TransportContext[rank=" + rank + "]"; // never the token
    }

    /** Collective: runs a step that may fail, and returns every rank's result. */
    public List<byte[]> gather(String call, Supplier<byte[]> step) {
        return collectives.gather(call, step);
    }

    /** The same, for text. */
    public List<String> gatherText(String call, Supplier<String> step) {
        return gather(call, () -> step.get().getBytes(StandardCharsets.UTF_8)).stream()
                .map(bytes -> new String(bytes, StandardCharsets.UTF_8))
                .toList();
    }
}
