package dev.shunt.reshard.internal.plan;

import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;

/**
 * Chooses where each wanted box comes from. It is pure, and every rank makes the same choices.
 *
 * <p>A box comes from the rank itself, or else its node, if either has it. Otherwise it crosses the network once, to
 * one of the node's targets, which forwards it. Ties go to whoever has carried least so far.
 */
public final class Planner {
    // A transfer's units are counted in 32 bits.
    private static final long MOST_ELEMENTS = 1L << 30;
    private static final long MOST_TRACKED_ELEMENTS = MOST_ELEMENTS / (Long.BYTES / 2);

    // Less than this is not worth sharing between ranks.
    private static final long LEAST_SHARED_BYTES = 1 << 18;

    private final Catalog catalog;
    private final Cluster cluster;
    private final int rank;
    private final int[] nodeOf;
    private final Schedule.Stage first;
    private final Schedule.Stage forwarded;
    private final TrafficMatrix all;
    private final TrafficMatrix quantized;
    private final TrafficMatrix tracked;
    private final boolean tracks;
    private final IdentityHashMap<Declaration, String> likenesses = new IdentityHashMap<>();
    private final long[] sentIntranode;
    private final long[] sentInternode;
    private final long[] receivedInternode;
    private final Set<Declaration> staged = Collections.newSetFromMap(new IdentityHashMap<>());
    private long leastNetworkBytes;

    /** For a catalog with no errors. Only the transfers that {@code rank} has a part in are kept. */
    public Planner(Catalog catalog, Cluster cluster, int rank) {
        this(catalog, cluster, rank, false);
    }

    /** With {@code tracks}, sources send what has changed, and cut a box alike for all who want it. */
    public Planner(Catalog catalog, Cluster cluster, int rank, boolean tracks) {
        this.tracks = tracks;
        this.catalog = catalog;
        this.cluster = cluster;
        this.rank = rank;
        int ranks = cluster.ranks();
        nodeOf = cluster.nodeOfRank().stream().mapToInt(Integer::intValue).toArray();
        first = new Schedule.Stage(new ArrayList<>(), new TrafficMatrix(ranks));
        forwarded = new Schedule.Stage(new ArrayList<>(), new TrafficMatrix(ranks));
        all = new TrafficMatrix(ranks);
        quantized = new TrafficMatrix(ranks);
        tracked = new TrafficMatrix(ranks);
        sentIntranode = new long[ranks];
        sentInternode = new long[ranks];
        receivedInternode = new long[ranks];
    }

    public Schedule plan() {
        for (List<LocalPart> targets : catalog.plainTargets()) {
            List<LocalPart.Atom> held = catalog.held(targets.get(0).part().tensor());
            for (LocalPart.Atom wanted : LocalPart.atomsOf(targets)) {
                Collection<List<LocalPart>> byNode =
                        groupsOf(wanted.localParts(), localPart -> nodeOf[localPart.rank()]);
                for (LocalPart.Atom source : held) {
                    if (source.box().meets(wanted.box())) {
                        Cuboid box = source.box().intersect(wanted.box());
                        byNode.forEach(neighbours -> deliver(box, source.localParts(), neighbours));
                    }
                }
            }
        }
        groupsOf(catalog.quantizedTargets(), target -> List.of(nodeOf[target.rank()], target.likeness()))
                .forEach(this::deliverQuantized);
        return new Schedule(first, forwarded, all, quantized, tracked, leastNetworkBytes);
    }

    /** The targets that {@link #plan} could not reach without staging, in words. */
    public List<String> stagedTargets() {
        return staged.stream().map(Declaration::toString).distinct().sorted().toList();
    }

    private void deliver(Cuboid box, List<LocalPart> holders, List<LocalPart> neighbours) {
        if (isOnNode(holders, neighbours.get(0).rank())) {
            neighbours.forEach(target -> send(first, choose(holders, target.rank()), target, box));
            return;
        }
        long bytes = wireBytes(neighbours.get(0).owner(), box);
        leastNetworkBytes += bytes;
        boolean shared = !tracks && neighbours.size() > 1 && bytes >= LEAST_SHARED_BYTES * neighbours.size();
        for (Cuboid share : shared ? box.split(neighbours.size()) : List.of(box)) {
            int chosen = indexOfLeast(neighbours, target -> receivedInternode[target.rank()]);
            LocalPart leader = neighbours.get(chosen);
            send(first, choose(holders, leader.rank()), leader, share);
            for (int index = 0; index < neighbours.size(); index++) {
                if (index != chosen) {
                    send(forwarded, leader, neighbours.get(index), share);
                }
            }
        }
    }

    /** Quantized bytes depend on a target's whole layout, so only replicas can share them. */
    private void deliverQuantized(List<Declaration> replicas) {
        List<Declaration> others = new ArrayList<>(replicas);
        Declaration leader = others.remove(indexOfLeast(replicas, target -> receivedInternode[target.rank()]));
        long before = receivedInternode[leader.rank()];
        sendQuantized(leader);
        long crossed = receivedInternode[leader.rank()] - before;
        leastNetworkBytes += crossed;
        for (Declaration target : others) {
            if (crossed == 0) {
                sendQuantized(target);
                continue;
            }
            if (isTracked(target)) {
                forwardQuantized(leader, target);
                continue;
            }
            send(forwarded, wholeOf(leader, leader.view()), wholeOf(target, target.view()));
            View scales = requireNonNull(target.quantization()).scales();
            if (scales != null) {
                View theirs =
                        requireNonNull(requireNonNull(leader.quantization()).scales());
                send(forwarded, wholeOf(leader, theirs), wholeOf(target, scales));
            }
        }
    }

    private void sendQuantized(Declaration target) {
        for (Part part : target.parts()) {
            for (LocalPart.Atom source : catalog.held(part.tensor())) {
                if (source.box().meets(part.box())) {
                    send(
                            first,
                            choose(source.localParts(), target.rank()),
                            new LocalPart(target, part),
                            source.box().intersect(part.box()));
                }
            }
        }
    }

    /** In the boxes in which it came, whose changes the leader knows. */
    private void forwardQuantized(Declaration leader, Declaration target) {
        for (int index = 0; index < target.parts().size(); index++) {
            Part part = target.parts().get(index);
            for (LocalPart.Atom source : catalog.held(part.tensor())) {
                if (source.box().meets(part.box())) {
                    send(
                            forwarded,
                            new LocalPart(leader, leader.parts().get(index)),
                            new LocalPart(target, part),
                            source.box().intersect(part.box()));
                }
            }
        }
    }

    /** A target that is dequantized cannot be patched, since a changed scale needs its block's whole payload. */
    private boolean isTracked(Declaration target) {
        TargetQuantization quantization = target.quantization();
        return tracks && (quantization == null || quantization.scales() != null);
    }

    private static LocalPart wholeOf(Declaration target, View view) {
        Declaration whole = target.wholeOf(view, target.name(), true);
        return new LocalPart(whole, whole.parts().get(0));
    }

    private boolean isOnNode(List<LocalPart> holders, int target) {
        for (LocalPart holder : holders) {
            if (nodeOf[holder.rank()] == nodeOf[target]) {
                return true;
            }
        }
        return false;
    }

    private LocalPart choose(List<LocalPart> holders, int target) {
        return holders.get(indexOfLeast(holders, holder -> {
            int source = holder.rank();
            if (source == target) {
                return -1;
            }
            return nodeOf[source] == nodeOf[target]
                    ? sentIntranode[source]
                    : Long.MAX_VALUE / 2 + sentInternode[source];
        }));
    }

    private void send(Schedule.Stage stage, LocalPart from, LocalPart to) {
        send(stage, from, to, to.part().box());
    }

    private void send(Schedule.Stage stage, LocalPart from, LocalPart to, Cuboid box) {
        boolean isTracked = isTracked(to.owner());
        if (box.volume() > (isTracked ? MOST_TRACKED_ELEMENTS : MOST_ELEMENTS)) {
            box.split(2).forEach(half -> send(stage, from, to, half));
            return;
        }
        View source = from.owner().view();
        View target = to.owner().view();
        TargetQuantization quantization = to.owner().quantization();
        BoxTransfer.Way way = cluster.wayOf(source, target, quantization);
        way = isTracked && way == BoxTransfer.Way.PULLED ? BoxTransfer.Way.STAGED : way;
        long bytes = wireBytes(to.owner(), box);
        count(source.rank(), target.rank(), bytes);
        if (way == BoxTransfer.Way.STAGED) {
            stage.staged().add(source.rank(), target.rank(), bytes);
            staged.add(to.owner());
        }
        if (quantization != null) {
            quantized.add(source.rank(), target.rank(), bytes);
        }
        if (isTracked) {
            tracked.add(source.rank(), target.rank(), bytes);
        }
        if (source.rank() != rank && target.rank() != rank) {
            return;
        }
        String likeness = !isTracked
                ? null
                : quantization == null ? "" : likenesses.computeIfAbsent(to.owner(), Declaration::likeness);

        // On one GPU the sources' SMs alone cannot keep its memory busy.
        boolean bothMove = cluster.oneGpu()
                && !isTracked
                && way == BoxTransfer.Way.PUSHED
                && source.rank() != target.rank()
                && bytes >= LEAST_SHARED_BYTES
                && Cluster.canBePulled(source, target, quantization);
        for (Cuboid share : bothMove ? box.split(2) : List.of(box)) {
            Cuboid local =
                    Cuboid.at(to.part().localIndexOf(share), View.lastOf(share.shape(), target.shape().length, 1));
            stage.transfers()
                    .add(new BoxTransfer(
                            source, from.part().localIndexOf(share), target, local, quantization, way, likeness));
            way = BoxTransfer.Way.PULLED;
        }
    }

    private void count(int source, int target, long bytes) {
        all.add(source, target, bytes);
        if (nodeOf[source] != nodeOf[target]) {
            sentInternode[source] += bytes;
            receivedInternode[target] += bytes;
        } else if (source != target) {
            sentIntranode[source] += bytes;
        }
    }

    private static long wireBytes(Declaration target, Cuboid box) {
        TargetQuantization quantization = target.quantization();
        return quantization == null
                ? box.volume() * target.view().dtype().bytes()
                : quantization.wireBytes(box.volume(), target.view().shape());
    }

    private static <T> int indexOfLeast(List<T> items, ToLongFunction<T> cost) {
        int best = 0;
        for (int index = 1; index < items.size(); index++) {
            best = cost.applyAsLong(items.get(index)) < cost.applyAsLong(items.get(best)) ? index : best;
        }
        return best;
    }

    private static <T> Collection<List<T>> groupsOf(List<T> items, Function<T, Object> keyOf) {
        return items.stream()
                .collect(Collectors.groupingBy(keyOf, LinkedHashMap::new, Collectors.toList()))
                .values();
    }
}
