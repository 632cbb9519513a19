package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.ep.Counters;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.internal.counters.CounterValues;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.counters.CounterBuffer;
import dev.shunt.ep.kernels.internal.placement.Slots;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** The placement that a handle serves now, and what the handle has counted. */
public final class HandlePlacement {
    private final GroupState group;
    private final Binding binding;
    private final long keptBatch;
    private Placement current;
    private int version;

    /** For use inside a collective. */
    HandlePlacement(GroupState group, Binding binding, long keptBatch) {
        this.group = group;
        this.binding = binding;
        this.keptBatch = keptBatch;
        current = binding.geometry().placement().without(vacantRanks());
        binding.placement().upload(current, binding.geometry(), binding.comm());
    }

    @SuppressWarnings("ReferenceEquality") // communicators have no value
    public boolean isOn(CommunicatorImpl comm) {
        return binding.comm() == comm;
    }

    public Placement current() {
        return current;
    }

    /** Routing from before the last change of this is void. */
    int version() {
        return version;
    }

    /** Refuses one that the handle cannot serve. */
    public Placement check(String call, Placement next) {
        String rule = "rank " + binding.comm().rank() + ": " + call + " needs a placement ";
        if (next.experts() != current.experts() || !Slots.countsOf(next).equals(Slots.countsOf(current))) {
            throw new IllegalArgumentException(
                    rule + "of the group's " + current.experts() + " experts, with its slots on each rank, "
                            + Slots.countsOf(current) + ", but got " + next.experts() + " in " + Slots.countsOf(next));
        }
        if (!binding.geometry().config().masking() && !next.unplaced().isEmpty()) {
            throw new IllegalArgumentException(rule + "with a slot for every expert, but expert "
                    + next.unplaced().get(0) + " has none");
        }
        if (!next.without(vacantRanks()).equals(next)) {
            throw new IllegalArgumentException(
                    rule + "with no expert on ranks " + vacantRanks() + ", which have no process");
        }
        return next;
    }

    /** Every rank must, with none of the handle's kernels running. */
    public void set(Placement next) {
        current = next;
        binding.placement().upload(next, binding.geometry(), binding.comm());
        voidRouting();
    }

    /** For a graph too, of which the host knows nothing: no batch has this size. */
    public void voidRouting() {
        binding.comm().device().fill(keptBatch, Integer.BYTES, (byte) -1);
        version++;
    }

    public Set<Integer> vacantRanks() {
        return IntStream.range(0, binding.comm().size())
                .filter(binding.comm().topology()::isVacant)
                .boxed()
                .collect(Collectors.toCollection(TreeSet::new));
    }

    Counters readCounters(BackendStream stream) {
        CounterBuffer ofGroup = group.counters("counters");
        int ranks = binding.comm().size();
        ByteBuffer words = ByteBuffer.allocate(counterBytes()).order(ByteOrder.LITTLE_ENDIAN);
        stream.download(binding.placement().counters(), words);
        List<Long> all = IntStream.range(0, ranks + current.experts())
                .mapToObj(index -> words.getLong(index * Long.BYTES))
                .toList();
        return new CounterValues(all.subList(ranks, all.size()), all.subList(0, ranks), ofGroup.waited());
    }

    void resetCounters(BackendStream stream) {
        group.counters("resetCounters");
        stream.fill(binding.placement().counters(), counterBytes(), (byte) 0);
    }

    private int counterBytes() {
        return (binding.comm().size() + current.experts()) * Long.BYTES;
    }
}
