package dev.shunt.test.suite.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reference.Slice;
import dev.shunt.test.reshard.LocalShard;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.common.Case;
import java.util.ArrayList;
import java.util.List;

/** What the reshard cases share. */
public final class ReshardFixtures {
    public static final ReshardConfig SMALL_BUCKETS = ReshardConfig.defaults().withBuckets(3, 6000);
    static final int REPLICATE = -1;

    private ReshardFixtures() {}

    /** A case that runs one plan in every mode. */
    static Case of(String name, int ranks, ReshardEntry... entries) {
        return new Case("reshard/" + name, ranks, communicator -> inEveryMode(communicator, List.of(entries)));
    }

    /**
     * Staged in many rounds; directly, with ranks that differ and are misaligned; and with every tensor in a window.
     */
    static void inEveryMode(Communicator communicator, List<ReshardEntry> entries) {
        int rank = communicator.rank();
        run(communicator, SMALL_BUCKETS, ReshardFixture.Memory.PLAIN, entries);
        run(
                communicator,
                SMALL_BUCKETS.withBuckets(1, 50_000),
                new ReshardFixture.Memory(rank % 2 == 0, rank % 3 == 0, rank % 4 < 2),
                entries);
        run(communicator, SMALL_BUCKETS.withBuckets(2, 1 << 20), ReshardFixture.Memory.WINDOWS, entries);
    }

    /** Twice, so that the second run finds what the first left. */
    static void run(
            Communicator communicator, ReshardConfig config, ReshardFixture.Memory memory, List<ReshardEntry> entries) {
        try (ReshardFixture reshardFixture = new ReshardFixture(communicator, entries, memory);
                Resharder resharder = Resharder.create(communicator, config);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            reshardFixture.run(resharder, plan, 1);
            reshardFixture.run(resharder, plan, 2);
            Expect.that(
                    resharder.stagingBytes()
                            <= (long) config.buckets() * config.bucketBytes().orElse(64 << 20),
                    "staging is within the buckets");
        }
    }

    public static GlobalTensor bf16(String name, long... shape) {
        return GlobalTensor.ofValues(name, Element.BF16, shape);
    }

    /** On a mesh of one axis. */
    static Side along(int firstRank, int ranks, GlobalTensor tensor, DType dtype, int dimension) {
        return Side.from(firstRank, tensor, dtype, new int[] {ranks}, dimension);
    }

    /** From row shards on the first ranks, to column shards on as many after them. */
    public static ReshardEntry rowsToColumns(int ranks, GlobalTensor tensor, DType dtype) {
        return ReshardEntry.plain(
                tensor.name(), along(0, ranks, tensor, dtype, 0), along(ranks, ranks, tensor, dtype, 1));
    }

    /** An entry that only holds. */
    static ReshardEntry held(GlobalTensor tensor, Side source) {
        return ReshardEntry.plain(tensor.name(), source, Side.none());
    }

    /** A BF16 matrix or E4M3 payload that has the same rows of each of some tensors, one after another. */
    static LocalShard fused(DType dtype, List<GlobalTensor> tensors, long[] firstRows, long[] rows) {
        List<Slice> slices = new ArrayList<>();
        long used = 0;
        for (int index = 0; index < tensors.size(); index++) {
            slices.add(Slice.ofRows(tensors.get(index), firstRows[index], rows[index], used, 0));
            used += rows[index];
        }
        return LocalShard.ofBoxes(dtype, new long[] {used, tensors.get(0).shape()[1]}, slices);
    }
}
