package dev.shunt.comm.internal;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.rendezvous.ElasticBootstrap;
import dev.shunt.comm.internal.rendezvous.LaunchEnvironment;
import dev.shunt.comm.internal.rendezvous.RendezvousId;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Makes the communicator of an elastic job: with the ranks that start it, or alone for a process that comes later. */
public final class ElasticConnector {
    private static final String CALL = "connect";

    private ElasticConnector() {}

    public static CommunicatorImpl connect(
            LaunchEnvironment job, int startingRanks, Backend backend, CommOptions options) {
        if (startingRanks > job.size()) {
            throw new IllegalArgumentException("an elastic job starts with at most its size, which is " + job.size()
                    + ", but got " + startingRanks + " ranks; make the world size the most that it may grow to");
        }
        job.warnOfMistakes();
        RendezvousId rendezvous = new RendezvousId(job.rendezvous(), job.secret(), job.size(), options.timeout());
        PeerInfo own = PeerInfo.on(backend, options.node());
        try (Cleanup onFailure = new Cleanup()) {
            ElasticBootstrap bootstrap =
                    onFailure.add(new ElasticBootstrap(rendezvous, job.rank(), options.settings()), Bootstrap::close);
            Topology topology = bootstrap
                    .meet(startingRanks)
                    .map(description -> alone(description, own, job.rank(), backend))
                    .orElseGet(() -> atStart(bootstrap, own, startingRanks, backend, options));
            CommunicatorImpl comm = new CommunicatorImpl(
                    backend,
                    bootstrap,
                    topology,
                    options.withToken(rendezvous.secret()).forElasticJob());
            onFailure.transfer();
            return comm;
        }
    }

    private static Topology atStart(
            ElasticBootstrap bootstrap, PeerInfo own, int startingRanks, Backend backend, CommOptions options) {
        Collectives collectives = new Collectives(bootstrap, options.timeout());
        collectives.agree(CALL, Map.of("the starting ranks", startingRanks));
        List<byte[]> greetings = collectives.allGather(CALL, own.format().getBytes(StandardCharsets.UTF_8));
        List<PeerInfo> members = IntStream.range(0, bootstrap.size())
                .mapToObj(rank -> rank < startingRanks
                        ? PeerInfo.parse(new String(greetings.get(rank), StandardCharsets.UTF_8))
                        : own.vacancyAt(rank))
                .toList();
        List<PeerInfo> starting = members.subList(0, startingRanks);
        Connector.checkDevices(starting, bootstrap.rank());
        List<BitSet> unreachable = MappingProbe.unreachable(CALL, collectives, backend, members, bootstrap.rank());
        List<Integer> nodes = extend(Topology.nodesOf(starting, unreachable), bootstrap.size(), options.ranksPerNode());
        String id = members.get(0).id();
        bootstrap.describe(id + " " + nodes.stream().map(Object::toString).collect(Collectors.joining(" ")));
        return Topology.of(members, bootstrap.rank(), backend, nodes, Optional.of(id));
    }

    /** Later ranks fill nodes of the size that was asked for, or else of the largest; or all join the only one. */
    static List<Integer> extend(List<Integer> starting, int ranks, int ranksPerNode) {
        List<Integer> nodes = new ArrayList<>(starting);
        int largest = starting.stream()
                .mapToInt(node -> Collections.frequency(starting, node))
                .max()
                .orElseThrow();
        int size = ranksPerNode < Topology.MAX_RANKS || largest == starting.size() ? ranksPerNode : largest;
        while (nodes.size() < ranks) {
            int last = nodes.get(nodes.size() - 1);
            nodes.add(Collections.frequency(nodes, last) < size ? last : Collections.max(nodes) + 1);
        }
        return List.copyOf(nodes);
    }

    private static Topology alone(String description, PeerInfo own, int rank, Backend backend) {
        List<String> words = List.of(description.split(" ", -1));
        List<Integer> nodes = words.stream().skip(1).map(Integer::valueOf).toList();
        List<PeerInfo> members = IntStream.range(0, nodes.size())
                .mapToObj(peer -> peer == rank ? own : own.vacancyAt(peer))
                .toList();
        return Topology.of(members, rank, backend, nodes, Optional.of(words.get(0)));
    }
}
