package dev.shunt.comm.internal;

import dev.shunt.comm.internal.nccl.NcclProvider;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.net.TransportProvider;
import dev.shunt.comm.internal.tcp.TcpProvider;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.environment.Settings;
import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.ServiceLoader;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;

/** Chooses the transport. A job never falls back to TCP without saying why. */
public final class Transports {
    public static final List<String> FASTEST_FIRST = List.of("verbs", "nccl", "tcp");

    private static final Set<String> WARNED = ConcurrentHashMap.newKeySet();

    private Transports() {}

    /** The transports to try, in order. */
    public static List<String> chosenIn(Settings settings) {
        String name = settings.text("SHUNT_TRANSPORT").orElse("auto").toLowerCase(Locale.ROOT);
        if (!name.equals("auto") && !FASTEST_FIRST.contains(name)) {
            throw new IllegalArgumentException(
                    "SHUNT_TRANSPORT must be auto, verbs, nccl or tcp, but is '" + name + "'");
        }
        return name.equals("auto") ? FASTEST_FIRST : List.of(name);
    }

    /** Why this rank cannot use a transport, with the remedy. */
    public static Optional<String> obstacle(String name, Backend backend, Settings settings) {
        Optional<TransportProvider> provider = find(name);
        if (provider.isEmpty()) {
            return Optional.of("it is in a jar of its own; add dev.shunt:comm-verbs to the class path");
        }
        return provider.get().obstacle(backend, settings);
    }

    /** Part of a collective: the first transport that starts on every rank. */
    public static Network start(TransportContext context, String call) {
        List<String> names = chosenIn(context.settings());
        context.collectives().agree(call, Map.of("SHUNT_TRANSPORT", names.size() == 1 ? names.get(0) : "auto"));
        List<String> passedOver = new ArrayList<>();
        for (String name : names) {
            List<String> obstacles =
                    context.gatherText(call, () -> obstacle(name, context.backend(), context.settings())
                            .orElse(""));
            int blocked = IntStream.range(0, obstacles.size())
                    .filter(rank -> !obstacles.get(rank).isEmpty())
                    .findFirst()
                    .orElse(-1);
            if (blocked >= 0) {
                passedOver.add(name + " cannot start on rank " + blocked + ": " + obstacles.get(blocked));
                continue;
            }
            try {
                Network network = find(name).orElseThrow().start(context, call);
                announce(context, name, network, passedOver);
                return network;
            } catch (ShuntException e) {
                context.collectives().agree(call, Map.of()); // if a rank has died, that is the reason
                passedOver.add(name + " cannot start: " + e.getMessage());
            }
        }
        throw new ShuntException(
                "rank " + context.rank() + ": " + call + " has internode peers, but " + String.join(". ", passedOver));
    }

    private static void announce(TransportContext context, String name, Network network, List<String> passedOver) {
        Logger log = System.getLogger("dev.shunt");
        log.log(Level.DEBUG, "rank " + context.rank() + " reaches internode peers over " + network.describe());
        if (context.rank() == 0 && !passedOver.isEmpty() && WARNED.add(name)) {
            boolean slow = name.equals("tcp");
            log.log(
                    slow ? Level.WARNING : Level.INFO,
                    "internode peers are reached over " + name
                            + (slow ? ", which is far slower than RDMA. " : ". ") + String.join(". ", passedOver)
                            + ". Set SHUNT_TRANSPORT=" + name + " if this is intended");
        }
    }

    public static Optional<TransportProvider> find(String name) {
        List<TransportProvider> providers = new ArrayList<>(List.of(new NcclProvider(), new TcpProvider()));
        ServiceLoader.load(TransportProvider.class, Transports.class.getClassLoader())
                .forEach(providers::add);
        return providers.stream()
                .filter(provider -> provider.name().equals(name))
                .findFirst();
    }
}
