package dev.shunt.comm.verbs;

import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.net.TransportProvider;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.environment.NativeLibraries;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;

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
        PortChoice choice = choose(backend, settings, 0).get(0);
        try (Cleanup cleanup = new Cleanup()) {
            Card card = new Card(choice, backend, settings, cleanup);
            // A pair that is connected to itself shows what the card makes of the settings.
            QueuePairs pairs = new QueuePairs(card, List.of(0), List.of(Endpoint.of(choice)), cleanup);
            pairs.connect(0, List.of(pairs.numbers()), settings);
            return card + "; " + pairs.path() + "; active ports: " + Port.findActive();
        }
    }

    @Override
    public Network start(TransportContext context, String call) {
        return new ProxyNetwork(context, call, VerbsProvider::connect);
    }

    @Override
    public Optional<Transport> connectBare(TransportContext context, String call) {
        return Optional.of(connect(context, call));
    }

    private static Transport connect(TransportContext context, String call) {
        Collectives collectives = context.collectives();
        List<PortChoice> choices =
                collectives.together(call, () -> choose(context.backend(), context.settings(), context.rank()));
        List<Endpoint> endpoints = Endpoint.onOneLinkLayer(context
                .gatherText(call, () -> choices.stream()
                        .map(choice -> Endpoint.of(choice).format())
                        .collect(Collectors.joining("\n")))
                .stream()
                .map(offered -> offered.lines().map(Endpoint::parse).toList())
                .toList());
        PortChoice chosen = choices.stream()
                .filter(choice -> choice.port().ethernet() == endpoints.get(0).ethernet())
                .findFirst()
                .orElseThrow();
        try (Cleanup owned = new Cleanup()) {
            Card card =
                    collectives.together(call, () -> new Card(chosen, context.backend(), context.settings(), owned));
            QueuePairs pairs =
                    collectives.together(call, () -> new QueuePairs(card, context.internodePeers(), endpoints, owned));
            connectAndTest(context, call, card, pairs);
            pairs.reportLossesTo((why, peer) -> context.detector().suspect(peer, why));
            return new VerbsTransport(card, pairs, owned.transfer());
        }
    }

    private static void connectAndTest(TransportContext context, String call, Card card, QueuePairs pairs) {
        try (Cleanup cleanup = new Cleanup()) {
            List<byte[]> numbers = context.gather(call, pairs::numbers);
            List<byte[]> words = context.gather(call, () -> {
                pairs.connect(context.rank(), numbers, context.settings());
                long word = NativeHeap.scratch(Long.BYTES, cleanup).address();
                long memory = VerbsErrors.check(
                        card.register(new Region(0, word, Long.BYTES, true), -1), "registering a word");
                return new RemoteMemory(word, Ibverbs.remoteKey(cleanup.add(memory, Ibverbs::deregisterMemory)))
                        .format();
            });
            context.collectives().together(call, () -> {
                // The card may retry for longer than the other ranks would wait to hear of it.
                pairs.test(
                        words.stream().map(RemoteMemory::parse).toList(),
                        context.timeout().dividedBy(2));
                return pairs;
            });
        }
    }

    /** GPUs take equal ports in turn, in their order on the machine, which no split or hiding of GPUs changes. */
    private static List<PortChoice> choose(Backend backend, Settings settings, int rank) {
        PciTree tree = PciTree.of(backend);
        return PortChoice.among(
                Port.findActive(), settings, tree::distanceTo, tree.gpuIndex().orElse(rank));
    }
}
