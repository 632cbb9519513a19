package dev.shunt.test.suite.reshard;

import static dev.shunt.test.suite.common.Fixtures.pick;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** Seeded random meshes, shapes and placements, for the combinations that nobody thought of. */
public final class ReshardRandomCases {
    private static final int CASES = 30;
    private static final int ENTRIES = 6;

    private ReshardRandomCases() {}

    public static List<Case> all() {
        return IntStream.rangeClosed(1, CASES).mapToObj(ReshardRandomCases::of).toList();
    }

    // Every third has several nodes.
    private static Case of(int seed) {
        int ranks = 1 + seed % 8;
        String name = "reshard/random/seed=" + seed;
        Consumer<Communicator> body = communicator -> run(communicator, seed);
        return seed % 3 != 0
                ? new Case(name, ranks, body)
                : NetworkCases.onNodes(
                        name, new SplittableRandom(seed).ints(ranks, 0, 3).toArray(), body);
    }

    private static void run(Communicator communicator, int seed) {
        SplittableRandom random = new SplittableRandom(seed);
        SplittableRandom own = new SplittableRandom(seed * 1000L + communicator.rank());
        ReshardConfig config = ReshardConfig.defaults()
                .withBuckets(1 + random.nextInt(5), 2000 + random.nextInt(20_000))
                .withPath(random.nextInt(4) == 0 ? ReshardConfig.Path.STAGED : ReshardConfig.Path.AUTO)
                .withChunkBytes(512 + own.nextInt(9000))
                .withMaxSms(1 + own.nextInt(9));
        List<ReshardEntry> entries = IntStream.range(0, ENTRIES)
                .mapToObj(index -> entry("t" + index, communicator.size(), 1, random))
                .toList();
        ReshardFixtures.run(
                communicator,
                config,
                new ReshardFixture.Memory(own.nextBoolean(), own.nextBoolean(), own.nextInt(4) == 0),
                entries);
    }

    /** {@code changing} is the share of its values that differ between seeds. */
    static ReshardEntry entry(String name, int ranks, double changing, SplittableRandom random) {
        int dimensions = 1 + random.nextInt(4);
        long[] shape = IntStream.range(0, dimensions)
                .mapToLong(index -> (1L + random.nextInt(index < dimensions - 2 ? 4 : 40))
                        * (random.nextInt(3) == 0 && index == dimensions - 1 ? 16 : 1))
                .toArray();
        if (random.nextBoolean()) {
            DType dtype = pick(random, List.of(DType.values()));
            GlobalTensor tensor =
                    GlobalTensor.ofBits(name, dtype.bytes(), shape).changingBy(changing);
            return ReshardEntry.plain(
                    name,
                    side(tensor, dtype, ranks, random.nextInt(4) == 0, random),
                    side(tensor, dtype, ranks, random.nextInt(4) == 0, random));
        }
        DType dtype = pick(random, List.of(DType.BF16, DType.FP16, DType.FP32));
        GlobalTensor tensor =
                GlobalTensor.ofValues(name, Recipes.elementOf(dtype), shape).changingBy(changing);
        Recipe recipe = pick(
                random,
                List.of(
                        Recipe.fp8(1 + random.nextInt(9), 1 + random.nextInt(40)),
                        Recipe.fp8(16, 16).withRoundScales(),
                        Recipe.fp8(Recipe.WHOLE, Recipe.WHOLE),
                        Recipe.mxfp8(),
                        Recipe.fp8(1, 3).along(random.nextInt(dimensions))));
        Side source = side(tensor, dtype, ranks, random.nextInt(4) == 0, random);
        return ReshardEntry.quantized(
                name, source, side(tensor, random.nextBoolean() ? dtype : DType.E4M3, ranks, false, random), recipe);
    }

    private static Side side(GlobalTensor tensor, DType dtype, int ranks, boolean transposed, SplittableRandom random) {
        int[] mesh = new int[1 + random.nextInt(3)];
        int size = 1;
        for (int axis = 0; axis < mesh.length; axis++) {
            mesh[axis] = 1 + random.nextInt(ranks / size);
            size *= mesh[axis];
        }
        List<Integer> order = new ArrayList<>(IntStream.range(0, ranks).boxed().toList());
        Collections.shuffle(order, new Random(random.nextLong()));
        int[] members = order.stream().limit(size).mapToInt(Integer::intValue).toArray();
        int[] placements = random.ints(mesh.length, -1, tensor.shape().length).toArray();
        return Side.onMesh(tensor, dtype, members, mesh, placements)
                .map(local -> local.withTransposedMemory(transposed));
    }
}
