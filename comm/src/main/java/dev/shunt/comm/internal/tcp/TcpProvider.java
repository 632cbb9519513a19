package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.ProxyNetwork;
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
import dev.shunt.device.internal.Settings;
import java.nio.channels.ByteChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.IntFunction;

/** Connects every pair of far ranks: each dials those below it, and then admits those above. */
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
    public Network start(TransportContext site, String call) {
        try (Cleanup listening = new Cleanup();
                Cleanup unlessStarted = new Cleanup()) {
            Acceptor reception = site.collectives().together(call, () -> listening.add(listen(site), Acceptor::close));
            List<String> addresses = site.gatherText(call, reception::address);
            IntFunction<RendezvousId> invitationOf = rank -> new RendezvousId(
                    RendezvousId.parse(addresses.get(rank)),
                    site.options().token() + site.topology().team(),
                    site.size(),
                    site.timeout(),
                    site.sentinel()::checkNoneDied);

            Map<Integer, ByteChannel> channels = site.collectives().together(call, () -> {
                Map<Integer, ByteChannel> connected = new TreeMap<>();
                List<Integer> above = new ArrayList<>();
                for (int peer : site.farPeers()) {
                    if (peer > site.rank()) {
                        above.add(peer);
                    } else {
                        connected.put(
                                peer,
                                unlessStarted
                                        .add(
                                                Dialer.connect(invitationOf.apply(peer), site.rank(), peer),
                                                FramedSocket::close)
                                        .channel());
                    }
                }
                List<FramedSocket> admitted = reception.admit(invitationOf.apply(site.rank()), above);
                for (int i = 0; i < above.size(); i++) {
                    connected.put(
                            above.get(i),
                            unlessStarted
                                    .add(admitted.get(i), FramedSocket::close)
                                    .channel());
                }
                return connected;
            });
            String host = RendezvousId.parse(addresses.get(site.rank())).getHostString();
            return new ProxyNetwork(
                    site,
                    new TcpTransport(
                            host,
                            site.size(),
                            channels,
                            (how, peer) -> site.sentinel()
                                    .suspect(
                                            peer,
                                            "rank " + site.rank() + " has lost its connection to rank " + peer + " ("
                                                    + how + ")"),
                            unlessStarted.transfer()));
        }
    }

    private static Acceptor listen(TransportContext site) {
        List<PeerInfo> members = site.topology().members();
        long ranksHere = members.stream()
                .filter(member -> member.process().equals(PeerInfo.THIS_PROCESS))
                .count();
        ProcessLimits.checkDescriptors(ranksHere * (site.farPeers().size() + 1), "the connections to far peers");
        return Acceptor.openFor(members, site.settings());
    }
}
