package dev.shunt.ep.balance;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Carries out rounds of a {@link MovePlan} on one layer's tensors: into staging, and from there into their slots. */
final class SlotMover implements AutoCloseable {
    private final CommunicatorImpl comm;
    private final List<Tensor> weights;
    private final List<Tensor> staging = new ArrayList<>();
    private final Stream stream;
    private final Cleanup cleanup;
    private final List<MovePlan.Slot> staged = new ArrayList<>();

    SlotMover(CommunicatorImpl comm, List<Tensor> weights, int room) {
        this.comm = comm;
        this.weights = weights;
        try (Cleanup owned = new Cleanup()) {
            stream = owned.add(comm.device().newStream(), Stream::close);
            for (Tensor tensor : weights) {
                long[] shape = tensor.shape();
                shape[0] = Math.min(room, shape[0]);
                staging.add(owned.add(comm.device().allocate(tensor.dtype(), shape), Tensor::close));
            }
            cleanup = owned.transfer();
        }
    }

    /** Of one expert. */
    static long bytesOf(List<Tensor> weights) {
        return weights.stream()
                .mapToLong(tensor -> Arrays.stream(tensor.shape())
                        .skip(1)
                        .reduce(tensor.dtype().bytes(), Math::multiplyExact))
                .sum();
    }

    /** Collective, among the resharder's ranks. No slot is written. */
    void stage(String call, List<MovePlan.Move> moves, Resharder resharder, Rebalancer.Loader loader) {
        staged.clear();
        ReshardPlan.Builder plan = resharder.plan();
        List<Runnable> loads = new ArrayList<>();
        for (int number = 0; number < moves.size(); number++) {
            MovePlan.Move move = moves.get(number);
            MovePlan.Slot source = move.source();
            List<Tensor> from =
                    source != null && source.rank() == comm.rank() ? slotOf(weights, source.index()) : List.of();
            List<Tensor> to = move.target().rank() == comm.rank() ? slotOf(staging, staged.size()) : List.of();
            if (move.target().rank() == comm.rank()) {
                staged.add(move.target());
                if (source == null) {
                    loads.add(() -> loader.load(move.expert(), to, stream));
                }
            }
            for (int part = 0; source != null && part < Math.max(from.size(), to.size()); part++) {
                String name = "tensor " + part + " of expert " + move.expert() + " (move " + number + ")";
                plan.add(name, shardOf(name, from, part), shardOf(name, to, part));
            }
        }
        comm.collectives().together(call, () -> {
            try (ReshardPlan built = plan.build()) {
                built.run(stream);
                stream.synchronize();
                resharder.checkErrors();
            }
            return call;
        });
        comm.collectives().together(call, () -> {
            loads.forEach(Runnable::run);
            return call;
        });
    }

    /** It needs no other rank. */
    void fillSlots() {
        for (int index = 0; index < staged.size(); index++) {
            List<Tensor> from = slotOf(staging, index);
            List<Tensor> to = slotOf(weights, staged.get(index).index());
            for (int part = 0; part < from.size(); part++) {
                ((BackendStream) stream)
                        .copy(
                                from.get(part).address(),
                                to.get(part).address(),
                                to.get(part).bytes());
            }
        }
        stream.synchronize();
    }

    private static List<Tensor> slotOf(List<Tensor> tensors, int index) {
        return tensors.stream().map(tensor -> tensor.slice(index, index + 1L)).toList();
    }

    // As bytes, so that any type and any layout of scales moves untouched.
    private static Shard shardOf(String name, List<Tensor> parts, int part) {
        if (parts.isEmpty()) {
            return Shard.NONE;
        }
        Tensor tensor = parts.get(part);
        return Shard.of(Tensor.wrap(tensor.address(), DType.UINT8, tensor.bytes()))
                .withBox(name, Box.whole(tensor.bytes()), 0);
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
