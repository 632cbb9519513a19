package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.rendezvous.ElasticBootstrap;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.BitSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/** {@link Communicator#admit}: brings a communicator into line with the processes that its job has now. */
final class Admission {
    private static final String CALL = ElasticBootstrap.ADMIT;
    private static final String CHANGED = "changed";

    private final CommunicatorImpl comm;
    private final ElasticBootstrap bootstrap;
    private final List<Rejoinable> parts = new CopyOnWriteArrayList<>();
    // By rank: the process whose windows are mapped here.
    private final String[] mapped;
    private boolean isNewcomer;
    private boolean isUnfinished;

    Admission(CommunicatorImpl comm, ElasticBootstrap bootstrap, List<PeerInfo> members) {
        this.comm = comm;
        this.bootstrap = bootstrap;
        mapped = members.stream().map(PeerInfo::id).toArray(String[]::new);
    }

    void add(Rejoinable part, Cleanup owner) {
        parts.add(owner.add(part, parts::remove));
    }

    /** It starts again whenever a rank is lost meanwhile, or a newcomer turns out not to fit. */
    boolean admit(Optional<Duration> patience) {
        while (true) {
            isNewcomer |= !bootstrap.isMember();
            Set<Integer> newcomers = new TreeSet<>();
            try {
                if (!regroup(isNewcomer || isUnfinished ? Optional.empty() : patience)) {
                    return false;
                }
                isUnfinished = true;
                rebuild(newcomers);
                isUnfinished = false;
                isNewcomer = false;
                return true;
            } catch (ShuntException | IllegalArgumentException e) {
                recover(e, newcomers);
            }
        }
    }

    private void recover(RuntimeException failure, Set<Integer> newcomers) {
        boolean wasExpelled = !isNewcomer && !bootstrap.isMember();
        if (wasExpelled || (bootstrap.isMember() && isUnfinished && bootstrap.hasLostAny())) {
            return;
        }
        if (newcomers.isEmpty() || isNewcomer) {
            if (isUnfinished) {
                bootstrap.leave("it could not be admitted");
                comm.detector().failWaits("admit has failed: " + failure.getMessage());
            }
            throw failure;
        }
        System.getLogger("dev.shunt")
                .log(Level.WARNING, "ranks " + newcomers + " were not admitted: " + failure.getMessage());
    }

    /** Whether there is anything to do. */
    private boolean regroup(Optional<Duration> patience) {
        boolean changed = isNewcomer || isUnfinished || parts.stream().anyMatch(Rejoinable::hasMasked);
        List<String> all =
                textsOf(bootstrap.regroup((changed ? CHANGED : "").getBytes(StandardCharsets.UTF_8), patience));
        for (int rank = 0; rank < all.size(); rank++) {
            if (!all.get(rank).isEmpty() && !all.get(rank).equals(CHANGED)) {
                throw new IllegalArgumentException("rank " + comm.rank() + ": ranks disagree on the call: rank " + rank
                        + " is in another than admit; every rank must call admit alike");
            }
        }
        return all.contains(CHANGED)
                || !bootstrap.settledRanks().equals(Set.copyOf(comm.topology().presentRanks()));
    }

    private void rebuild(Set<Integer> newcomers) {
        Collectives collectives = comm.collectives();
        Topology next = meet(newcomers);
        comm.windows().releaseUnused(CALL);
        if (!newcomers.isEmpty()) {
            collectives.together(CALL, () -> checkNode(next));
            collectives.agree(CALL, settings());
        }
        IntStream.range(0, mapped.length)
                .filter(rank -> !mapped[rank].equals(next.members().get(rank).id()))
                .forEach(rank -> mapped[rank] = "");
        comm.moveTo(next, collectives.greatest(CALL, comm.collectiveCalls()));
        comm.windows().remap(CALL, next, rank -> mapped[rank].isEmpty());
        Arrays.setAll(mapped, rank -> next.members().get(rank).id());

        IntPredicate accountedFor = rank -> next.isVacant(rank) || bootstrap.isPresent(rank);
        Network network = comm.startedNetwork();
        if (network != null && !newcomers.isEmpty()) {
            comm.detector().forget(accountedFor);
            network.reconnect(comm.transportContext(), CALL);
        }
        collectives.agree(CALL, Map.of()); // the old connections have ended, and have been taken for losses
        comm.detector().forget(accountedFor);
        parts.forEach(part -> part.restart(CALL, newcomers));
        collectives.agree(CALL, Map.of());
    }

    /** Once every rank's work has run. */
    private Topology meet(Set<Integer> newcomers) {
        Topology last = comm.topology();
        PeerInfo own = last.members().get(comm.rank());
        List<String> greetings = textsOf(comm.collectives().gather(CALL, () -> {
            comm.device().synchronize();
            return ((isNewcomer ? "+" : "=") + own.format()).getBytes(StandardCharsets.UTF_8);
        }));
        Set<Integer> present = bootstrap.settledRanks();
        present.stream().filter(rank -> greetings.get(rank).startsWith("+")).forEach(newcomers::add);
        List<PeerInfo> members = IntStream.range(0, comm.size())
                .mapToObj(rank -> present.contains(rank)
                        ? PeerInfo.parse(greetings.get(rank).substring(1))
                        : own.vacancyAt(rank))
                .toList();
        return Topology.of(members, comm.rank(), comm.device(), last.nodeOfRank(), last.elasticId());
    }

    private Topology checkNode(Topology next) {
        BitSet unreachable = Topology.unreachableFrom(comm.device(), next.members());
        PeerInfo own = next.members().get(comm.rank());
        for (int peer : next.presentRanks()) {
            if (!next.isInternode(peer)
                    && (unreachable.get(peer)
                            || !own.sharesNodeWith(next.members().get(peer)))) {
                throw new ShuntException(
                        "ranks " + comm.rank() + " and " + peer + " are of one node, but cannot map one"
                                + " another's memory; start a replacement on the machine of its node's other ranks");
            }
        }
        return next;
    }

    private Map<String, Object> settings() {
        Map<String, Object> settings = new LinkedHashMap<>();
        Network network = comm.startedNetwork();
        settings.put("the kind of device", comm.device().isCuda() ? "cuda" : "cpu");
        settings.put("the open groups", parts.size());
        settings.put(
                "the transport", network == null ? "none" : network.describe().split(" ", 2)[0]);
        comm.collectives().agree(CALL, settings); // by which all ranks make the same exchanges below
        parts.forEach(part -> part.settings()
                .forEach((name, value) -> settings.put(name + " of group " + parts.indexOf(part), value)));
        settings.put("the open windows", comm.windows().describe());
        settings.put("the network buffers", network == null ? Map.of() : network.regions(CALL));
        return settings;
    }

    private static List<String> textsOf(List<byte[]> messages) {
        return messages.stream()
                .map(bytes -> new String(bytes, StandardCharsets.UTF_8))
                .toList();
    }
}
