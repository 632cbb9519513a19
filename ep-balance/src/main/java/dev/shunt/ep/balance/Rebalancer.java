package dev.shunt.ep.balance;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.internal.handle.PlacementSwitch;
import dev.shunt.ep.kernels.internal.placement.Slots;
import dev.shunt.internal.Require;
import dev.shunt.reshard.Resharder;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** Measures the load on a layer's experts, and moves their weights between steps. One thread at a time may use it. */
public final class Rebalancer implements AutoCloseable {
    private static final long DEFAULT_STAGING_BYTES = 256L << 20;
    private static final Loader NO_LOADER = (expert, weights, stream) -> {};

    private final CommunicatorImpl comm;
    private final long stagingBytes;
    private final Cleanup connection = new Cleanup();
    private final Cleanup registration = new Cleanup();
    private @Nullable Resharder resharder;
    private @Nullable Topology connectedTo;
    private boolean closed;

    /** Gives an expert that no rank has any more. */
    @FunctionalInterface
    public interface Loader {
        /** Fills one slot's part of each tensor, whose first dimension is 1, now or on {@code stream}. */
        void load(int expert, List<Tensor> weights, Stream stream);
    }

    private Rebalancer(CommunicatorImpl comm, long stagingBytes) {
        this.comm = comm;
        this.stagingBytes = stagingBytes;
        comm.closeFirst(this::close, registration);
    }

    /** With at most 256 MiB of staging. It holds nothing until it first moves. */
    public static Rebalancer create(Communicator communicator) {
        return create(communicator, DEFAULT_STAGING_BYTES);
    }

    /** The same, with this much staging, or else as much as two experts take. It is held only during a move. */
    public static Rebalancer create(Communicator communicator, long stagingBytes) {
        Require.nonNull(communicator, "communicator");
        if (stagingBytes < 1) {
            throw new IllegalArgumentException("stagingBytes must be at least 1, but is " + stagingBytes);
        }
        return new Rebalancer(CommunicatorImpl.of(communicator), stagingBytes);
    }

    /** For the job's nodes, and the ranks that have a process. */
    public Balancer balancer() {
        return Balancer.forNodes(comm.topology().nodeOfRank())
                .withRanks(Set.copyOf(comm.topology().presentRanks()));
    }

    /**
     * By expert: the rows that all ranks have {@linkplain EpHandle#counters counted} on a handle.
     *
     * @apiNote Collective. It synchronizes with the stream, and cannot be captured.
     */
    public List<Long> loads(EpHandle handle, Stream stream) {
        Require.nonNull(handle, "handle");
        Require.nonNull(stream, "stream");
        int experts = handle.placement().experts();
        begin("loads", Map.of("experts", experts));
        List<byte[]> all = comm.collectives().gather("loads", () -> {
            ByteBuffer own = ByteBuffer.allocate(experts * Long.BYTES);
            handle.counters(stream).rows().forEach(own::putLong);
            return own.array();
        });
        long[] sums = new long[experts];
        for (int rank : comm.topology().presentRanks()) {
            ByteBuffer theirs = ByteBuffer.wrap(all.get(rank));
            Arrays.setAll(sums, expert -> sums[expert] + theirs.getLong());
        }
        return Arrays.stream(sums).boxed().toList();
    }

    /**
     * Moves a layer's weights to another placement, and has its handles serve that. It goes in rounds that fit the
     * staging, each of which takes effect on all ranks or on none. So if it throws, the handles' placement is one on
     * the way, and matches the weights. Call it between steps; it synchronizes the device.
     *
     * @param handles all that serve these weights. They have the same placement.
     * @param weights this rank's, scales included, each with its slots as the first dimension
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public void move(List<EpHandle> handles, Placement next, List<Tensor> weights) {
        move(handles, next, weights, NO_LOADER);
    }

    /**
     * The same, taking from {@code loader} the experts that are {@linkplain Placement#unplaced unplaced} now.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public void move(List<EpHandle> handles, Placement next, List<Tensor> weights, Loader loader) {
        Require.noNulls(Require.nonNull(handles, "handles").toArray(), "handles");
        Require.nonNull(next, "next");
        Require.noNulls(Require.nonNull(weights, "weights").toArray(), "weights");
        Require.nonNull(loader, "loader");
        String call = "move";
        List<AbstractHandle> served =
                handles.stream().map(AbstractHandle.class::cast).toList();
        begin(call, Map.of("the placement", Slots.digestOf(next)));
        Placement current = comm.collectives().together(call, () -> check(served, next, weights, loader));
        PlacementSwitch.checkAll(call, comm, served, next);
        comm.collectives()
                .agree(
                        call,
                        new TreeMap<>(Map.of(
                                "the handles' placement", Slots.digestOf(current),
                                "stagingBytes", stagingBytes,
                                "the bytes of an expert's tensors",
                                        weights.stream()
                                                .map(tensor -> SlotMover.bytesOf(List.of(tensor)))
                                                .toList())));

        int room = (int) Math.max(
                MovePlan.LEAST_ROOM, Math.min(next.slots(), stagingBytes / Math.max(1, SlotMover.bytesOf(weights))));
        List<MovePlan.Round> rounds = MovePlan.of(current, next, comm.topology().nodeOfRank(), room);
        try (Cleanup cleanup = new Cleanup();
                Cleanup onFailure = new Cleanup()) {
            onFailure.add(this::disconnect);
            SlotMover mover = comm.collectives()
                    .together(call, () -> cleanup.add(new SlotMover(comm, weights, room), SlotMover::close));
            for (MovePlan.Round round : rounds) {
                if (!round.moves().isEmpty()) {
                    mover.stage(call, round.moves(), connect(call), loader);
                }
                PlacementSwitch.switchAll(
                        call, comm, served, round.result(), round.moves().isEmpty() ? () -> {} : mover::fillSlots);
            }
            onFailure.transfer();
        }
    }

    /**
     * Frees what it keeps between moves.
     *
     * @apiNote Not collective.
     */
    @Override
    public void close() {
        closed = true;
        registration.close();
        disconnect();
    }

    private void begin(String call, Map<String, ?> fields) {
        if (closed) {
            throw new IllegalStateException("rank " + comm.rank() + ": " + call + " needs an open rebalancer");
        }
        comm.beginCollective(call, fields);
    }

    @SuppressWarnings("ReferenceEquality") // the one that stands for none
    private Placement check(List<AbstractHandle> handles, Placement next, List<Tensor> weights, Loader loader) {
        String rule = "rank " + comm.rank() + ": move needs ";
        if (handles.isEmpty()
                || handles.stream().map(EpHandle::placement).distinct().count() > 1
                || handles.stream().anyMatch(handle -> !handle.placed().isOn(comm))) {
            throw new IllegalArgumentException(
                    rule + "one or more handles, all of this communicator and with the same placement");
        }
        Placement current = handles.get(0).placement();
        handles.get(0).placed().check("move", next);
        int slots = current.expertsOn(comm.rank()).length;
        for (Tensor tensor : weights) {
            DenseTensor dense = DenseTensor.of(tensor);
            if (dense.isClosed()
                    || !dense.isReachedBy(comm.device())
                    || tensor.dimensions() == 0
                    || tensor.size(0) != slots) {
                throw new IllegalArgumentException(rule + "open tensors on " + comm.device()
                        + " whose first dimension is its " + slots + " slots, but got " + tensor);
            }
        }
        List<Integer> missing = current.unplaced().stream()
                .filter(expert -> next.rankOf(expert) >= 0)
                .toList();
        if (loader == NO_LOADER && !missing.isEmpty()) {
            throw new IllegalArgumentException(rule + "a loader, since no rank has experts " + missing);
        }
        return current;
    }

    /** A resharder needs all of its ranks, so it has a communicator of those that are there now. */
    @SuppressWarnings("ReferenceEquality") // each admission makes a new one
    private Resharder connect(String call) {
        boolean stands = resharder != null && connectedTo == comm.topology();
        if (comm.collectives().greatest(call, stands ? 0 : 1) != 0) {
            disconnect();
            Communicator present = connection.add(comm.split(0, 0), Communicator::close);
            resharder = Resharder.create(present);
            connectedTo = comm.topology();
        }
        return requireNonNull(resharder);
    }

    private void disconnect() {
        resharder = null;
        connection.close();
    }
}
