package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator.AllGather;
import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.bootstrap.ThreadBootstrap;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.rendezvous.Acceptor;
import dev.shunt.comm.internal.rendezvous.BootstrapClient;
import dev.shunt.comm.internal.rendezvous.BootstrapRoot;
import dev.shunt.comm.internal.rendezvous.LaunchEnvironment;
import dev.shunt.comm.internal.rendezvous.RendezvousId;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.Map;

/** Makes communicators whose ranks each call for themselves: from a launcher, from a callback, or by a split. */
public final class Connector {
    // A callback such as MPI_Allgather needs messages of one length.
    private static final int MESSAGE_BYTES = 512;
    private static final String CALL = "connect";

    private Connector() {}

    public static CommunicatorImpl atRendezvous(LaunchEnvironment job, Backend backend, CommOptions options) {
        job.warnOfMistakes();
        PeerInfo own = PeerInfo.on(backend, options.node());
        if (job.size() == 1) {
            Bootstrap alone = new ThreadBootstrap(1).endOf(0);
            return assemble(alone, List.of(own), backend, options);
        }
        RendezvousId rendezvous = new RendezvousId(job.rendezvous(), job.secret(), job.size(), options.timeout());
        try (Cleanup onFailure = new Cleanup()) {
            Bootstrap bootstrap = onFailure.add(
                    job.rank() == 0
                            ? BootstrapRoot.at(Acceptor.open(rendezvous.address()), rendezvous)
                            : BootstrapClient.join(rendezvous, job.rank()),
                    Connector::abandon);
            Collectives collectives = new Collectives(bootstrap, options.timeout());
            List<PeerInfo> members =
                    exchange(message -> collectives.allGather(CALL, message), job.size(), own.format()).stream()
                            .map(PeerInfo::parse)
                            .toList();
            checkDevices(members, job.rank());
            onFailure.transfer();
            return assemble(bootstrap, members, backend, options.withToken(rendezvous.secret()));
        }
    }

    /** Uses {@code allGather} exactly twice, whatever the members turn out to be, since a split shares it. */
    public static CommunicatorImpl through(
            AllGather allGather, int rank, int size, Backend backend, CommOptions options, Runnable checkPeers) {
        List<PeerInfo> members = exchange(
                        allGather, size, PeerInfo.on(backend, options.node()).format())
                .stream()
                .map(PeerInfo::parse)
                .toList();
        boolean threads = members.stream().allMatch(member -> member.process().equals(PeerInfo.THIS_PROCESS));
        try (Cleanup cleanup = new Cleanup()) {
            Acceptor acceptor = threads || rank != 0
                    ? null
                    : cleanup.add(Acceptor.openFor(members, options.settings()), Acceptor::close);
            String address = exchange(allGather, size, acceptor == null ? "" : acceptor.address())
                    .get(0);
            checkDevices(members, rank);
            String name = members.get(0).id();
            if (threads) {
                return assemble(ThreadBootstrap.join(name, rank, size), members, backend, options);
            }
            // Rank 0's id is random, and has gone only to the ranks, so it makes a secret where the job has none.

            RendezvousId rendezvous = new RendezvousId(
                    RendezvousId.parse(address), options.token() + name, size, options.timeout(), checkPeers);
            Bootstrap bootstrap =
                    acceptor == null ? BootstrapClient.join(rendezvous, rank) : BootstrapRoot.at(acceptor, rendezvous);
            return assemble(bootstrap, members, backend, options);
        }
    }

    /** Collective: {@link dev.shunt.comm.Communicator#split}, with a deadline of its own. */
    public static CommunicatorImpl split(CommunicatorImpl parent, int color, int key, Duration deadline) {
        parent.beginCollective("split", Map.of());
        Collectives collectives = parent.collectives();
        List<ByteBuffer> choices = collectives
                .gather("split", () -> ByteBuffer.allocate(2 * Integer.BYTES)
                        .putInt(color)
                        .putInt(key)
                        .array())
                .stream()
                .map(ByteBuffer::wrap)
                .toList();
        List<Integer> members = parent.topology().presentRanks().stream()
                .filter(rank -> choices.get(rank).getInt(0) == color)
                .sorted(Comparator.comparingInt(rank -> choices.get(rank).getInt(Integer.BYTES)))
                .toList();
        AllGather amongMembers = message -> {
            List<byte[]> all = collectives.allGather("split", message);
            return members.stream().map(all::get).toList();
        };
        return through(
                amongMembers,
                members.indexOf(parent.rank()),
                members.size(),
                parent.device(),
                parent.options().withTimeout(deadline),
                parent.detector()::checkNoneDied);
    }

    private static List<String> exchange(AllGather allGather, int size, String text) {
        List<byte[]> all = allGather.exchange(Arrays.copyOf(text.getBytes(StandardCharsets.UTF_8), MESSAGE_BYTES));
        if (all.size() != size || all.stream().anyMatch(message -> message.length != MESSAGE_BYTES)) {
            throw new IllegalArgumentException("the all-gather must return " + size + " messages of " + MESSAGE_BYTES
                    + " bytes, one for each rank, but returned " + all.size() + " of "
                    + all.stream().map(message -> message.length).distinct().toList());
        }
        return all.stream()
                .map(message -> new String(message, StandardCharsets.UTF_8).trim())
                .toList();
    }

    static void checkDevices(List<PeerInfo> members, int rank) {
        PeerInfo first = members.get(0);
        for (int other = 1; other < members.size(); other++) {
            PeerInfo member = members.get(other);
            if (member.cuda() != first.cuda()) {
                throw new ShuntException("rank " + rank
                        + ": all ranks must use the same kind of device, but rank 0 is on " + first.device()
                        + " and rank " + other + " on " + member.device() + "; name the device");
            }
        }
    }

    private static CommunicatorImpl assemble(
            Bootstrap bootstrap, List<PeerInfo> members, Backend backend, CommOptions options) {
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(bootstrap, Connector::abandon);
            Collectives collectives = new Collectives(bootstrap, options.timeout());
            List<BitSet> unreachable = MappingProbe.unreachable(CALL, collectives, backend, members, bootstrap.rank());
            CommunicatorImpl comm = collectives.together(CALL, () -> {
                LocalRanks.checkRoom(backend, members);
                Topology topology = Topology.of(members, bootstrap.rank(), backend, unreachable);
                return onFailure.add(
                        new CommunicatorImpl(backend, bootstrap, topology, options), CommunicatorImpl::close);
            });
            onFailure.transfer();
            return comm;
        }
    }

    /** With a goodbye, so that no rank takes this one for dead. */
    private static void abandon(Bootstrap bootstrap) {
        bootstrap.announce(FailureNotice.of(
                FailureNotice.Kind.LEFT, bootstrap.rank(), "rank " + bootstrap.rank() + " could not connect"));
        bootstrap.close();
    }
}
