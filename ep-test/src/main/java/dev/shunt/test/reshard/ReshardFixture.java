package dev.shunt.test.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.test.harness.check.GuardedAllocator;
import dev.shunt.test.harness.check.GuardedTensor;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.LongFunction;

/** One rank's guarded memory for some entries: load the sources, run a reshard, and check every byte. */
public final class ReshardFixture implements AutoCloseable {
    private static final int ROOM_FOR_GUARDS = 2048;

    private final Cleanup cleanup = new Cleanup();
    private final Communicator communicator;
    private final Stream stream;
    private final List<ReshardEntry> entries;
    private final List<Optional<GuardedShard>> sources;
    private final List<Optional<GuardedShard>> targets;

    /** Where a rank's tensors are. It never shows in the result, and ranks may differ. */
    public record Memory(boolean sourcesInWindow, boolean targetsInWindow, boolean misaligned) {
        public static final Memory PLAIN = new Memory(false, false, false);
        public static final Memory WINDOWS = new Memory(true, true, false);
    }

    /** Collective. */
    public ReshardFixture(Communicator communicator, List<ReshardEntry> entries, Memory memory) {
        this.communicator = communicator;
        this.entries = entries;
        stream = cleanup.add(communicator.device().newStream(), Stream::close);
        sources = endsOf(false, memory.sourcesInWindow, memory.misaligned);
        targets = endsOf(true, memory.targetsInWindow, memory.misaligned);
    }

    private List<Optional<GuardedShard>> endsOf(boolean isTarget, boolean inWindow, boolean misaligned) {
        int rank = communicator.rank();
        long bytes = entries.stream()
                .mapToLong(entry -> entry.bytesOn(rank, isTarget) + ROOM_FOR_GUARDS)
                .sum();
        Tensor window = cleanup.add(communicator.allocate(DType.UINT8, inWindow ? bytes : 0), Tensor::close);
        Tensor arena =
                inWindow ? window : cleanup.add(communicator.device().allocate(DType.UINT8, bytes), Tensor::close);
        AtomicLong used = new AtomicLong();
        LongFunction<Tensor> take = size -> {
            long first = used.getAndAdd(Sizes.roundUp(size, Backend.ALIGNMENT));
            return arena.slice(first, first + size);
        };
        GuardedAllocator allocator = (name, dtype, shape) ->
                new GuardedTensor("rank " + rank + ": " + name, take, misaligned, stream, dtype, shape);
        return entries.stream()
                .map(entry -> (isTarget ? entry.target() : entry.source())
                        .on(rank)
                        .map(local -> new GuardedShard(entry, local, isTarget, allocator)))
                .toList();
    }

    public Stream stream() {
        return stream;
    }

    public Shard source(int index) {
        return sources.get(index).map(GuardedShard::shard).orElse(Shard.NONE);
    }

    public Shard target(int index) {
        return targets.get(index).map(GuardedShard::shard).orElse(Shard.NONE);
    }

    /** With the entries that this rank has a part in. */
    public ReshardPlan.Builder plan(Resharder resharder) {
        ReshardPlan.Builder plan = resharder.plan();
        for (int index = 0; index < entries.size(); index++) {
            ReshardEntry entry = entries.get(index);
            if (sources.get(index).isEmpty() && targets.get(index).isEmpty()) {
                continue;
            }
            if (entry.recipe().isEmpty()) {
                plan.add(entry.name(), source(index), target(index));
            } else if (entry.scaled()) {
                plan.addScaled(
                        entry.name(),
                        source(index),
                        target(index),
                        entry.recipe().get());
            } else {
                plan.add(
                        entry.name(),
                        source(index),
                        target(index),
                        entry.recipe().get());
            }
        }
        return plan;
    }

    /** The same for a refit. */
    public Refitter.Builder addTo(Refitter.Builder refit) {
        for (int index = 0; index < entries.size(); index++) {
            ReshardEntry entry = entries.get(index);
            if (entry.recipe().isEmpty()) {
                refit.add(entry.name(), source(index), target(index));
            } else if (entry.scaled()) {
                refit.addScaled(
                        entry.name(),
                        source(index),
                        target(index),
                        entry.recipe().get());
            } else {
                refit.add(
                        entry.name(),
                        source(index),
                        target(index),
                        entry.recipe().get());
            }
        }
        return refit;
    }

    /** Runs as a source if this rank is one. */
    public Refitter.Result refit(Refitter refitter, long version) {
        return sourceTensors().stream().anyMatch(tensor -> tensor.bytes() > 0)
                ? refitter.run(version, stream)
                : refitter.run(stream);
    }

    /** With their scales. */
    public List<Tensor> sourceTensors() {
        return tensorsOf(sources);
    }

    public List<Tensor> targetTensors() {
        return tensorsOf(targets);
    }

    private static List<Tensor> tensorsOf(List<Optional<GuardedShard>> ends) {
        return ends.stream()
                .flatMap(Optional::stream)
                .flatMap(end -> end.tensors().stream())
                .toList();
    }

    /** Makes a one-shot call for one entry. */
    public void callOnce(Resharder resharder, int index, Stream on) {
        ReshardEntry entry = entries.get(index);
        if (entry.recipe().isEmpty()) {
            resharder.reshard(source(index), target(index), on);
        } else if (entry.scaled()) {
            resharder.reshardScaled(source(index), target(index), entry.recipe().get(), on);
        } else {
            resharder.reshardQuantized(
                    source(index), target(index), entry.recipe().get(), on);
        }
    }

    /** Loads, runs and checks. */
    public void run(Resharder resharder, ReshardPlan plan, long seed) {
        load(seed);
        plan.run(stream);
        check(resharder, seed);
    }

    /** Poisons everything, and writes the sources. Blocks until that is done. */
    public void load(long seed) {
        forEach(targets, GuardedShard::poison);
        forEach(sources, GuardedShard::poison);
        loadSources(seed);
        stream.synchronize();
    }

    /** Writes the sources, and leaves the targets as they are. */
    public void loadSources(long seed) {
        forEach(sources, end -> end.load(seed));
    }

    /** Collective: the same, but no rank waits long for a busier one. */
    public void loadSourcesInStep(long seed) {
        inStep(sources, end -> end.load(seed));
    }

    public void expectTargets(long seed) {
        forEach(targets, end -> end.expectResult(seed));
    }

    /** Collective: likewise. */
    public void expectTargetsInStep(long seed) {
        inStep(targets, end -> end.expectResult(seed));
    }

    public void poisonTargets() {
        forEach(targets, GuardedShard::poison);
    }

    /** Collective: the same as loading, running and checking targets, but no rank waits long for a busier one. */
    public void runInStep(Resharder resharder, ReshardPlan plan, long seed) {
        forEach(targets, GuardedShard::poison);
        forEach(sources, GuardedShard::poison);
        loadSourcesInStep(seed);
        plan.run(stream);
        stream.synchronize();
        resharder.checkErrors();
        expectTargetsInStep(seed);
    }

    private void inStep(List<Optional<GuardedShard>> ends, Consumer<GuardedShard> action) {
        for (Optional<GuardedShard> end : ends) {
            end.ifPresent(action);
            communicator.barrier();
        }
    }

    /** For timing: much faster than loading, and not to be checked. */
    public void fillSourcesAtRandom() {
        forEach(sources, end -> end.fillAtRandom(stream));
    }

    /** Enqueues the overwriting of the sources, as a caller that reuses them would. */
    public void scribbleOnSources() {
        forEach(sources, GuardedShard::poison);
    }

    /** Waits for the stream, and checks errors, the targets, and that the sources are as they were. */
    public void check(Resharder resharder, long seed) {
        checkTargets(resharder, seed);
        forEach(sources, end -> end.expectCopy(seed));
    }

    public void checkTargets(Resharder resharder, long seed) {
        stream.synchronize();
        resharder.checkErrors();
        expectTargets(seed);
    }

    public void expectTargetsUntouched() {
        forEach(targets, GuardedShard::expectUntouched);
    }

    private static void forEach(List<Optional<GuardedShard>> ends, Consumer<GuardedShard> action) {
        ends.forEach(end -> end.ifPresent(action));
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
