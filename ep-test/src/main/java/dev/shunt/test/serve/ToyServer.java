package dev.shunt.test.serve;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.balance.Balancer;
import dev.shunt.ep.balance.Rebalancer;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.test.harness.check.CheckFailure;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.layer.LocalExperts;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Element;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/** One rank of a layer of {@link ToyExperts}, which replays the same two graphs for as long as it lives. */
public final class ToyServer implements AutoCloseable {
    private final GroupFixture fixture;
    private final HandleConfig settings;
    private final EpConfig config;
    private final EpHandle handle;
    private final Element element;
    private final ToyExperts experts;
    private final Rebalancer rebalancer;
    private final Tensor ids;
    private final Tensor weights;
    private final Tensor tokens;
    private final Tensor output;
    private final Received received;
    private final Tensor results;
    private final Graph dispatch;
    private final Graph combine;
    private final Cleanup cleanup;

    /** Collective. A rank's staging holds {@code stagingBytes} of experts. */
    public ToyServer(
            Communicator communicator, EpConfig config, HandleConfig settings, Split split, long stagingBytes) {
        this.config = config;
        this.settings = settings;
        element = Recipes.elementOf(config.dtype());
        Device device = communicator.device();
        try (Cleanup owned = new Cleanup()) {
            fixture = owned.add(new GroupFixture(communicator, config), GroupFixture::close);
            Stream stream = fixture.stream();
            handle = fixture.newHandle(settings, Usage.PLAIN);
            rebalancer = owned.add(Rebalancer.create(communicator, stagingBytes), Rebalancer::close);
            experts = owned.add(
                    new ToyExperts(device, config, handle.placement().expertsOn(communicator.rank()), stream),
                    ToyExperts::close);
            ids = owned.add(device.allocate(DType.INT32, config.maxTokens(), config.topK()), Tensor::close);
            weights = owned.add(device.allocate(DType.FP32, ids.shape()), Tensor::close);
            tokens = owned.add(device.allocate(config.dtype(), config.maxTokens(), config.hidden()), Tensor::close);
            output = owned.add(device.allocate(config.dtype(), tokens.shape()), Tensor::close);
            received = owned.add(handle.allocateReceived(), Received::close);
            results = owned.add(handle.allocateExpertOutput(), Tensor::close);
            dispatch = fixture.capture(() -> {
                handle.route(ids, weights, stream);
                split.dispatch(handle, tokens, received, stream);
            });
            combine = fixture.capture(() -> split.combine(handle, results, output, stream));
            cleanup = owned.transfer();
        }
    }

    public EpGroup group() {
        return fixture.group();
    }

    public EpHandle handle() {
        return handle;
    }

    public Rebalancer rebalancer() {
        return rebalancer;
    }

    public Rebalancer.Loader loader() {
        return experts::load;
    }

    public List<Tensor> weights() {
        return experts.tensors();
    }

    /** Collective: by the load since the last time. Experts that no rank has are loaded. */
    public void rebalance(UnaryOperator<Balancer> choices) {
        List<Long> loads = rebalancer.loads(handle, fixture.stream());
        moveTo(choices.apply(rebalancer.balancer()).balance(handle.placement(), loads));
        handle.resetCounters(fixture.stream());
    }

    /** Collective. */
    public void moveTo(Placement next) {
        rebalancer.move(List.of(handle), next, weights(), loader());
    }

    /**
     * Runs and checks a step, and returns how many terms its results lack. One may be missing only if its expert has no
     * active rank, or if a rank that had it was lost in this very step.
     */
    public int step(Batch.Router router, long seed) {
        SplittableRandom random =
                new SplittableRandom(seed * 1024 + fixture.communicator().rank());
        long[][] chosen = IntStream.range(0, config.maxTokens())
                .mapToObj(token -> router.idsOf(fixture.communicator().rank(), token, random))
                .toArray(long[][]::new);
        float[] values = write(chosen, random);
        Set<Integer> before = group().activeRanks();
        long skipped = group().skippedOperations();

        run(dispatch);
        new LocalExperts(fixture, handle, settings, experts.read(fixture.stream())).run(received, results);
        run(combine);

        return check(chosen, values, group().skippedOperations() == skipped ? surelyServed(before) : new BitSet());
    }

    private void run(Graph graph) {
        graph.launch(fixture.stream());
        fixture.stream().synchronize();
        group().checkErrors();
    }

    private float[] write(long[][] chosen, SplittableRandom random) {
        ByteBuffer idBytes = bufferFor(ids);
        ByteBuffer weightBytes = bufferFor(weights);
        for (long[] token : chosen) {
            for (int k = 0; k < token.length; k++) {
                idBytes.putInt((int) token[k]);
                weightBytes.putFloat(weightAt(k));
            }
        }
        int[] encoded = random.ints(tokens.size(0) * tokens.size(1), -4, 4)
                .map(value -> element.encode(value < 0 ? value : value + 1))
                .toArray();
        ids.copyFrom(idBytes.flip(), fixture.stream());
        weights.copyFrom(weightBytes.flip(), fixture.stream());
        tokens.copyFrom(ByteBuffer.wrap(element.bytesOf(encoded)), fixture.stream());
        return element.decode(encoded);
    }

    private BitSet surelyServed(Set<Integer> before) {
        Set<Integer> after = group().activeRanks();
        BitSet served = new BitSet();
        after.forEach(rank -> expertsOn(rank).forEach(served::set));
        before.stream().filter(rank -> !after.contains(rank)).forEach(rank -> expertsOn(rank)
                .forEach(served::clear));
        return served;
    }

    private IntStream expertsOn(int rank) {
        return Arrays.stream(handle.placement().expertsOn(rank)).filter(expert -> expert >= 0);
    }

    private int check(long[][] chosen, float[] values, BitSet served) {
        ByteBuffer bytes = bufferFor(output);
        output.copyTo(bytes, fixture.stream());
        float[] sums = element.decodeAll(bytes);
        int missing = 0;
        for (int token = 0; token < chosen.length; token++) {
            int first = token * config.hidden();
            float[] weightOf = new float[config.experts()];
            for (int k = 0; k < chosen[token].length; k++) {
                int expert = (int) chosen[token][k];
                if (expert >= 0 && (served.get(expert) || sums[first + expert] != 0)) {
                    weightOf[expert] = weightAt(k);
                } else if (expert >= 0) {
                    missing++;
                }
            }
            for (int column = 0; column < config.hidden(); column++) {
                float expected = weightOf[experts.ownerOf(column)] * experts.factorOf(column) * values[first + column];
                if (sums[first + column] != expected) {
                    throw new CheckFailure("rank " + fixture.communicator().rank() + ": column " + column + " of token "
                            + token + ", which is expert " + experts.ownerOf(column) + "'s, is " + sums[first + column]
                            + ", not " + expected);
                }
            }
        }
        return missing;
    }

    private static float weightAt(int k) {
        return 1f / (1 << k % 3);
    }

    private static ByteBuffer bufferFor(Tensor tensor) {
        return ByteBuffer.allocate((int) tensor.bytes()).order(ByteOrder.LITTLE_ENDIAN);
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
