package dev.shunt.comm.internal;

import dev.shunt.device.internal.Backend;
import java.util.BitSet;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Where a rank stands among its peers.
 *
 * @param farPeers those whose windows it cannot map, in order
 * @param ranksOnDevice ranks that share its device, itself included
 * @param firstOnDevice whether it is the lowest of those
 * @param oneDevice whether all ranks share it, so that no link lies between them
 * @param readsWell whether reading from near peers is about as fast as writing to them
 * @param anyFar whether any two ranks are far from one another
 */
public record Topology(
        List<Member> members,
        List<Integer> farPeers,
        int ranksOnDevice,
        boolean firstOnDevice,
        boolean oneDevice,
        boolean readsWell,
        boolean anyFar) {
    /** The members whose device this one cannot reach, were they on its node. It enables access to the others. */
    static BitSet unreachableFrom(Backend backend, List<Member> members) {
        BitSet unreachable = new BitSet();
        for (int rank = 0; rank < members.size(); rank++) {
            Member member = members.get(rank);
            unreachable.set(
                    rank,
                    !member.backend().map(backend::enableAccessTo).orElseGet(() -> backend.mayAccess(member.device())));
        }
        return unreachable;
    }

    /** Takes every rank's {@link #unreachableFrom}. */
    static Topology of(List<Member> members, int rank, Backend backend, List<BitSet> unreachable) {
        Member own = members.get(rank);
        List<Integer> ranks = IntStream.range(0, members.size()).boxed().toList();
        List<Integer> far = ranks.stream()
                .filter(peer -> !own.sharesNodeWith(members.get(peer))
                        || unreachable.get(rank).get(peer)
                        || unreachable.get(peer).get(rank))
                .toList();
        List<Integer> sharing = ranks.stream()
                .filter(peer -> own.sharesDeviceWith(members.get(peer)))
                .toList();
        return new Topology(
                members,
                far,
                sharing.size(),
                sharing.get(0) == rank,
                sharing.size() == members.size(),
                ranks.stream()
                        .filter(peer -> !far.contains(peer))
                        .map(peer -> members.get(peer).device())
                        .distinct()
                        .allMatch(backend::readsWellFrom),
                !members.stream().allMatch(own::sharesNodeWith)
                        || !unreachable.stream().allMatch(BitSet::isEmpty));
    }

    /** A name that all ranks of the communicator share. */
    public String team() {
        return members.get(0).id();
    }

    public boolean isFar(int peer) {
        return Collections.binarySearch(farPeers, peer) >= 0;
    }

    public boolean manyProcesses() {
        return processes() > 1;
    }

    /** Whether any process has several ranks on GPUs, whose kernels may wait on one another. */
    boolean gpuThreads() {
        return members.get(0).cuda() && processes() < members.size();
    }

    private long processes() {
        return members.stream().map(Member::process).distinct().count();
    }
}
