package dev.shunt.comm.internal.bootstrap;

import dev.shunt.device.internal.Backend;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * Where a rank stands among its peers.
 *
 * @param nodeOfRank ranks that all reach one another's memory form a node; nodes are numbered by their lowest ranks
 * @param internodePeers those of other nodes, in order
 * @param ranksOnDevice ranks that share its device, itself included
 * @param firstOnDevice whether it is the lowest of those
 * @param oneDevice whether all ranks share it, so that no link lies between them
 * @param readsWell whether reading from intranode peers is about as fast as writing to them
 * @param elasticId the name of the job, if its processes come and go
 */
public record Topology(
        List<PeerInfo> members,
        List<Integer> nodeOfRank,
        List<Integer> internodePeers,
        int ranksOnDevice,
        boolean firstOnDevice,
        boolean oneDevice,
        boolean readsWell,
        Optional<String> elasticId) {
    public static final int MAX_RANKS = 1024;
    /** The members whose device this one cannot reach, were they on its node. It enables access to the others. */
    public static BitSet unreachableFrom(Backend backend, List<PeerInfo> members) {
        BitSet unreachable = new BitSet();
        for (int rank = 0; rank < members.size(); rank++) {
            PeerInfo member = members.get(rank);
            unreachable.set(
                    rank,
                    !member.isVacant()
                            && !member.backend()
                                    .map(backend::enableAccessTo)
                                    .orElseGet(() -> backend.mayAccess(member.device())));
        }
        return unreachable;
    }

    /** Takes every rank's {@link #unreachableFrom}. */
    public static Topology of(List<PeerInfo> members, int rank, Backend backend, List<BitSet> unreachable) {
        return of(members, rank, backend, nodesOf(members, unreachable), Optional.empty());
    }

    /** An elastic job keeps its nodes, whoever is in them. */
    public static Topology of(
            List<PeerInfo> members, int rank, Backend backend, List<Integer> nodes, Optional<String> elasticId) {
        PeerInfo own = members.get(rank);
        List<Integer> ranks = IntStream.range(0, members.size()).boxed().toList();

        List<Integer> internode = ranks.stream()
                .filter(peer -> !nodes.get(peer).equals(nodes.get(rank)))
                .toList();
        List<Integer> sharing = ranks.stream()
                .filter(peer -> own.sharesDeviceWith(members.get(peer)))
                .toList();
        return new Topology(
                members,
                nodes,
                internode,
                sharing.size(),
                sharing.get(0) == rank,
                sharing.size() == members.size() && elasticId.isEmpty(),
                ranks.stream()
                        .filter(peer -> !internode.contains(peer))
                        .map(members::get)
                        .filter(peer -> !peer.isVacant() && !own.sharesNvlinkDomainWith(peer))
                        .map(PeerInfo::device)
                        .distinct()
                        .allMatch(backend::readsWellFrom),
                elasticId);
    }

    /** Each rank joins the first node whose ranks it can all map. */
    public static List<Integer> nodesOf(List<PeerInfo> members, List<BitSet> unreachable) {
        List<List<Integer>> nodes = new ArrayList<>();
        List<Integer> nodeOfRank = new ArrayList<>();
        for (int next = 0; next < members.size(); next++) {
            int rank = next;
            Predicate<Integer> intranode = peer -> members.get(rank).sharesNodeWith(members.get(peer))
                    && !unreachable.get(rank).get(peer)
                    && !unreachable.get(peer).get(rank);
            int node = IntStream.range(0, nodes.size())
                    .filter(candidate -> nodes.get(candidate).stream().allMatch(intranode))
                    .findFirst()
                    .orElse(nodes.size());
            if (node == nodes.size()) {
                nodes.add(new ArrayList<>());
            }
            nodes.get(node).add(rank);
            nodeOfRank.add(node);
        }
        return List.copyOf(nodeOfRank);
    }

    /** How many share the machine of this one, itself included. */
    public long ranksOnMachine(int rank) {
        return members.stream().filter(members.get(rank)::sharesMachineWith).count();
    }

    public boolean multiNode() {
        return !internodePeers.isEmpty();
    }

    /** A name that all ranks of the communicator share. */
    public String commId() {
        return elasticId.orElseGet(() -> members.get(0).id());
    }

    public boolean isVacant(int rank) {
        return members.get(rank).isVacant();
    }

    /** The ranks that are not vacant, in order. */
    public List<Integer> presentRanks() {
        return IntStream.range(0, members.size())
                .filter(rank -> !isVacant(rank))
                .boxed()
                .toList();
    }

    public boolean isInternode(int peer) {
        return Collections.binarySearch(internodePeers, peer) >= 0;
    }

    public boolean manyProcesses() {
        return processes() > 1 || elasticId.isPresent();
    }

    /** Whether any process has several ranks on GPUs, whose kernels may wait on one another. */
    public boolean gpuThreads() {
        return members.get(0).cuda() && processes() < members.size();
    }

    private long processes() {
        return members.stream().map(PeerInfo::process).distinct().count();
    }
}
