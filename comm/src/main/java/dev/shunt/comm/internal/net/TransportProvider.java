package dev.shunt.comm.internal.net;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.environment.Settings;
import java.util.Optional;

/** One of the transports that {@code SHUNT_TRANSPORT} can name. */
public interface TransportProvider {
    String name();

    /** Why this rank cannot use it, with the remedy; empty if nothing is known to be in the way. */
    Optional<String> obstacle(Backend backend, Settings settings);

    /** What it would run on, for people. Only if there is no obstacle. */
    String describe(Backend backend, Settings settings);

    /** Part of a collective. */
    Network start(TransportContext context, String call);

    /** Part of a collective: its RDMA writes with no proxy, for the caller's thread to drive; empty if it has none. */
    default Optional<Transport> connectBare(TransportContext context, String call) {
        return Optional.empty();
    }
}
