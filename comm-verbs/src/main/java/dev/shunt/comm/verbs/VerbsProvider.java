package dev.shunt.comm.verbs;

import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.net.TransportProvider;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.NativeLibraries;
import dev.shunt.device.internal.Settings;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;

/** Reaches internode peers by RDMA writes, over InfiniBand or RoCE. */
public final class VerbsProvider implements TransportProvider {
    /** For {@link java.util.ServiceLoader}. */
    public VerbsProvider() {}

    @Override
    public String name() {
        return "verbs";
    }

    @Override
    public Optional<String> obstacle(Backend backend, Settings settings) {
        if (settings.number("NCCL_IB_DISABLE", 0, Integer.MAX_VALUE).orElse(0L) != 0) {
            return Optional.of("NCCL_IB_DISABLE is set; unset it");
        }
        if (!Files.isDirectory(Path.of("/dev/infiniband"))) {
            return Optional.of(
                    "this machine has no RDMA device (/dev/infiniband is missing); in a container, pass it in");
        }
        try {
            choose(backend, settings, 0);
            return Optional.empty();
        } catch (ShuntException e) {
            return Optional.of(String.valueOf(e.getMessage()));
        } catch (LinkageError e) {
            String likelyCause = "its native library cannot be loaded; install libibverbs, and build Shunt where g++"
                    + " and libibverbs-dev are installed";
            return Optional.of(
                    String.valueOf(NativeLibraries.explain(e, likelyCause).getMessage()));
        }
    }

    @Override
    public String describe(Backend backend, Settings settings) {
        PortChoice choice = choose(backend, settings, 0);
        try (Cleanup cleanup = new Cleanup()) {
            return new Card(choice, backend, cleanup) + "; active ports: " + Port.findActive();
        }
    }

    @Override
    public Network start(TransportContext context, String call) {
        try (Cleanup owned = new Cleanup()) {
            Cleanup resources = owned.add(new Cleanup(), Cleanup::close);
            VerbsTransport transport = context.collectives().together(call, () -> {
                Card card = new Card(
                        choose(context.backend(), context.settings(), context.rank()), context.backend(), resources);
                return new VerbsTransport(card, context, resources);
            });
            List<byte[]> addresses = context.gather(call, transport::address);
            context.collectives().together(call, () -> transport.connectTo(addresses));
            owned.transfer();
            return new ProxyNetwork(context, transport);
        }
    }

    private static PortChoice choose(Backend backend, Settings settings, int rank) {
        return PortChoice.among(
                Port.findActive(), settings, port -> PortChoice.nearness(port, backend.identity()), rank);
    }
}
