package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator.AllGather;
import dev.shunt.comm.internal.launch.Hub;
import dev.shunt.comm.internal.launch.Invitation;
import dev.shunt.comm.internal.launch.Job;
import dev.shunt.comm.internal.launch.Reception;
import dev.shunt.comm.internal.launch.Spoke;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;

/** Makes communicators whose ranks each call for themselves: from a launcher, from a callback, or by a split. */
public final class Joining {
    // A callback such as MPI_Allgather needs messages of one length.
    private static final int MESSAGE_BYTES = 512;
    private static final String CALL = "connect";

    private Joining() {}

    public static Team atRendezvous(Job job, Backend backend, TeamOptions options) {
        Member own = Member.on(backend, options.node());
        if (job.size() == 1) {
            Bootstrap alone = new ThreadExchange(1).endOf(0);
            return assemble(alone, List.of(own), backend, options);
        }
        Invitation invitation = new Invitation(job.rendezvous(), job.secret(), job.size(), options.timeout());
        try (Cleanup onFailure = new Cleanup()) {
            Bootstrap bootstrap = onFailure.add(
                    job.rank() == 0
                            ? Hub.at(Reception.open(invitation.address()), invitation)
                            : Spoke.join(invitation, job.rank()),
                    Joining::abandon);
            Collectives collectives = new Collectives(bootstrap, options.timeout());
            List<Member> members =
                    exchange(message -> collectives.allGather(CALL, message), job.size(), own.format()).stream()
                            .map(Member::parse)
                            .toList();
            checkDevices(members, job.rank());
            onFailure.transfer();
            return assemble(bootstrap, members, backend, options.withToken(invitation.secret()));
        }
    }

    /** Uses {@code allGather} exactly twice, whatever the members turn out to be, since a split shares it. */
    public static Team through(
            AllGather allGather, int rank, int size, Backend backend, TeamOptions options, Runnable checkPeers) {
        List<Member> members = exchange(
                        allGather, size, Member.on(backend, options.node()).format())
                .stream()
                .map(Member::parse)
                .toList();
        boolean threads = members.stream().allMatch(member -> member.process().equals(Member.THIS_PROCESS));
        try (Cleanup cleanup = new Cleanup()) {
            Reception reception = threads || rank != 0
                    ? null
                    : cleanup.add(Reception.openFor(members, options.settings()), Reception::close);
            String address = exchange(allGather, size, reception == null ? "" : reception.address())
                    .get(0);
            checkDevices(members, rank);
            String name = members.get(0).id();
            if (threads) {
                return assemble(ThreadExchange.join(name, rank, size), members, backend, options);
            }
            // Rank 0's id is random, and has gone only to the ranks, so it makes a secret where the job has none.

            Invitation invitation = new Invitation(
                    Invitation.parse(address), options.token() + name, size, options.timeout(), checkPeers);
            Bootstrap bootstrap = reception == null ? Spoke.join(invitation, rank) : Hub.at(reception, invitation);
            return assemble(bootstrap, members, backend, options);
        }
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

    private static void checkDevices(List<Member> members, int rank) {
        Member first = members.get(0);
        for (int other = 1; other < members.size(); other++) {
            Member member = members.get(other);
            if (member.cuda() != first.cuda()) {
                throw new ShuntException("rank " + rank
                        + ": all ranks must use the same kind of device, but rank 0 is on " + first.device()
                        + " and rank " + other + " on " + member.device() + "; name the device");
            }
        }
    }

    private static Team assemble(Bootstrap bootstrap, List<Member> members, Backend backend, TeamOptions options) {
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(bootstrap, Joining::abandon);
            Collectives collectives = new Collectives(bootstrap, options.timeout());
            List<BitSet> unreachable =
                    collectives
                            .gather(CALL, () -> Topology.unreachableFrom(backend, members)
                                    .toByteArray())
                            .stream()
                            .map(BitSet::valueOf)
                            .toList();
            Team team = collectives.together(CALL, () -> {
                LocalTeams.checkRoom(backend, members);
                Topology topology = Topology.of(members, bootstrap.rank(), backend, unreachable);
                return onFailure.add(new Team(backend, bootstrap, topology, options), Team::close);
            });
            onFailure.transfer();
            return team;
        }
    }

    /** With a goodbye, so that no rank takes this one for dead. */
    private static void abandon(Bootstrap bootstrap) {
        bootstrap.announce(
                Notice.of(Notice.Kind.LEFT, bootstrap.rank(), "rank " + bootstrap.rank() + " could not connect"));
        bootstrap.close();
    }
}
