package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.Member;
import dev.shunt.comm.internal.ProcessLimits;
import dev.shunt.comm.internal.far.Network;
import dev.shunt.comm.internal.far.ProxyNetwork;
import dev.shunt.comm.internal.far.Site;
import dev.shunt.comm.internal.far.TransportProvider;
import dev.shunt.comm.internal.launch.Dialer;
import dev.shunt.comm.internal.launch.Interfaces;
import dev.shunt.comm.internal.launch.Invitation;
import dev.shunt.comm.internal.launch.Link;
import dev.shunt.comm.internal.launch.Reception;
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
        return "loopback within a machine, and between machines " + Interfaces.choose(settings);
    }

    @Override
    public Network start(Site site, String call) {
        try (Cleanup listening = new Cleanup();
                Cleanup unlessStarted = new Cleanup()) {
            Reception reception =
                    site.collectives().together(call, () -> listening.add(listen(site), Reception::close));
            List<String> addresses = site.gatherText(call, reception::address);
            IntFunction<Invitation> invitationOf = rank -> new Invitation(
                    Invitation.parse(addresses.get(rank)),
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
                                        .add(Dialer.connect(invitationOf.apply(peer), site.rank(), peer), Link::close)
                                        .channel());
                    }
                }
                List<Link> admitted = reception.admit(invitationOf.apply(site.rank()), above);
                for (int i = 0; i < above.size(); i++) {
                    connected.put(
                            above.get(i),
                            unlessStarted.add(admitted.get(i), Link::close).channel());
                }
                return connected;
            });
            String host = Invitation.parse(addresses.get(site.rank())).getHostString();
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

    private static Reception listen(Site site) {
        List<Member> members = site.topology().members();
        long ranksHere = members.stream()
                .filter(member -> member.process().equals(Member.THIS_PROCESS))
                .count();
        ProcessLimits.checkDescriptors(ranksHere * (site.farPeers().size() + 1), "the connections to far peers");
        return Reception.openFor(members, site.settings());
    }
}
