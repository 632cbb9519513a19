package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.net.TransportProvider;
import dev.shunt.comm.internal.rendezvous.Acceptor;
import dev.shunt.comm.internal.rendezvous.Dialer;
import dev.shunt.comm.internal.rendezvous.FramedSocket;
import dev.shunt.comm.internal.rendezvous.RendezvousId;
import dev.shunt.comm.internal.system.NetworkInterfaces;
import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.environment.Settings;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.IntFunction;
import java.util.function.ObjIntConsumer;

/** Connects every pair of internode ranks: each dials those below it, and then admits those above. */
public final class TcpProvider implements TransportProvider {
    @Override
    public String name() {
        return "tcp";
    }

    @Override
    public Optional<String> obstacle(Backend backend, Settings settings) {
        return Optional.empty();
    }

    @Override
    public String describe(Backend backend, Settings settings) {
        return "loopback within a machine, and between machines " + NetworkInterfaces.choose(settings);
    }

    @Override
    public Network start(TransportContext context, String call) {
        return new ProxyNetwork(context, call, TcpProvider::transportOf);
    }

    private static Transport transportOf(TransportContext context, String call) {
        try (Cleanup unlessStarted = new Cleanup()) {
            Sockets sockets = connect(context, call, unlessStarted);
            ObjIntConsumer<String> onLoss = (how, peer) -> context.detector()
                    .suspect(
                            peer,
                            "rank " + context.rank() + " has lost its connection to rank " + peer + " (" + how + ")");
            Cleanup owned = unlessStarted.add(unlessStarted.transfer(), Cleanup::close);
            Transport transport = context.collectives()
                    .together(
                            call, () -> new TcpTransport(sockets.host, context.size(), sockets.byPeer, onLoss, owned));
            unlessStarted.transfer();
            return transport;
        }
    }

    /** Connections that do not block, and the address at which this rank took them. */
    public record Sockets(String host, Map<Integer, SocketChannel> byPeer) {}

    /** Part of a collective. */
    public static Sockets connect(TransportContext context, String call, Cleanup owner) {
        try (Cleanup listening = new Cleanup()) {
            Acceptor acceptor =
                    context.collectives().together(call, () -> listening.add(listen(context), Acceptor::close));
            List<String> addresses = context.gatherText(call, acceptor::address);
            IntFunction<RendezvousId> rendezvousOf = rank -> new RendezvousId(
                    RendezvousId.parse(addresses.get(rank)),
                    context.token() + context.topology().commId(),
                    context.size(),
                    context.timeout(),
                    context.detector()::checkNoneDied);

            Map<Integer, SocketChannel> channels = context.collectives().together(call, () -> {
                Map<Integer, SocketChannel> connected = new TreeMap<>();
                List<Integer> above = new ArrayList<>();
                for (int peer : context.internodePeers()) {
                    if (peer > context.rank()) {
                        above.add(peer);
                    } else {
                        connected.put(
                                peer,
                                owner.add(
                                                Dialer.connect(rendezvousOf.apply(peer), context.rank(), peer),
                                                FramedSocket::close)
                                        .channel());
                    }
                }
                List<FramedSocket> admitted = acceptor.admit(rendezvousOf.apply(context.rank()), above);
                for (int i = 0; i < above.size(); i++) {
                    connected.put(
                            above.get(i),
                            owner.add(admitted.get(i), FramedSocket::close).channel());
                }
                return connected;
            });
            String host = RendezvousId.parse(addresses.get(context.rank())).getHostString();
            return new Sockets(host, channels);
        }
    }

    private static Acceptor listen(TransportContext context) {
        List<PeerInfo> members = context.topology().members();
        long ranksHere = members.stream()
                .filter(member -> member.process().equals(PeerInfo.THIS_PROCESS))
                .count();
        ProcessLimits.checkDescriptors(
                ranksHere * (context.internodePeers().size() + 3), "the connections to internode peers");
        return Acceptor.openFor(members, context.settings());
    }
}
