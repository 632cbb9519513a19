package dev.shunt.test.reference;

import java.util.Arrays;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongPredicate;
import java.util.function.LongUnaryOperator;

/** A token and its routing. Its row, and each expert's output for it, follow from its key and are never stored. */
public final class Token {
    private static final int POOL_LENGTH = 1 << 21;
    private static final int STRETCH_BYTES = 80;
    private static final Map<Element, int[]> POOLS = new ConcurrentHashMap<>();

    private final long key;
    private final long[] ids;
    private final float[] weights;
    private final Outputs outputs;

    private enum Outputs {
        ORDINARY,
        EXTREME,
        VARIED
    }

    public Token(long key, long[] ids, float[] weights) {
        this(key, ids.clone(), weights.clone(), Outputs.ORDINARY);
    }

    private Token(long key, long[] ids, float[] weights, Outputs outputs) {
        this.key = key;
        this.ids = ids;
        this.weights = weights;
        this.outputs = outputs;
    }

    /** The same token, but its experts' outputs include subnormals, infinities and NaNs. */
    public Token withExtremeOutputs() {
        return new Token(key, ids, weights, Outputs.EXTREME);
    }

    /** The same token, but its experts' outputs are of all sizes. Its own row may have infinities and NaNs. */
    public Token withVariedOutputs() {
        return new Token(key, ids, weights, Outputs.VARIED);
    }

    /** Another token with the same routing. */
    public Token withOtherRows() {
        return new Token(~key, ids, weights, outputs);
    }

    /** The same token, with no route to some experts. */
    public Token withoutExperts(LongPredicate masked) {
        return withIds(id -> masked.test(id) ? -1 : id);
    }

    public Token withIds(LongUnaryOperator change) {
        return new Token(key, Arrays.stream(ids).map(change).toArray(), weights, outputs);
    }

    /** The same token, as a route with no weights has it. */
    public Token withUnitWeights() {
        float[] ones = new float[weights.length];
        Arrays.fill(ones, 1);
        return new Token(key, ids, ones, outputs);
    }

    /** Other weights, to give to combine. */
    public float[] lateWeights() {
        SplittableRandom random = new SplittableRandom(key * 127 + 1);
        float[] late = new float[ids.length];
        for (int k = 0; k < late.length; k++) {
            late[k] = (float) random.nextDouble(-1, 1);
        }
        return late;
    }

    /** Its row of one of combine's addends. */
    public int[] addend(int index, Element element, int hidden) {
        return output(-2 - index, element, hidden);
    }

    public long[] ids() {
        return ids.clone();
    }

    public float[] weights() {
        return weights.clone();
    }

    /**
     * Random bytes, which differ from stream to stream. Every fourth token has a stretch of ones, some a bit short: the
     * patterns that a transport is most likely to take for its own.
     */
    byte[] noise(int stream, int length) {
        byte[] bytes = new byte[length];
        SplittableRandom random = new SplittableRandom(key + stream).split();
        random.nextBytes(bytes);
        int first = key % 4 == 0 && length > 0 ? random.nextInt(length) : length;
        for (int at = first; at < Math.min(length, first + STRETCH_BYTES); at++) {
            bytes[at] = (byte) (at % 4 == 0 && random.nextInt(4) == 0 ? 0xfe : 0xff);
        }
        return bytes;
    }

    /** Its row, if that is to be quantized. */
    int[] activations(Element element, int hidden) {
        return element.variedRow(new SplittableRandom(key), hidden, outputs != Outputs.ORDINARY);
    }

    /** What an expert (in the rank-major layout, a rank) makes of this token. */
    public int[] output(int producer, Element element, int hidden) {
        SplittableRandom random = new SplittableRandom(key * 65_537 + producer + 1).split();
        return switch (outputs) {
            case VARIED -> element.variedRow(random, hidden, key % 4 == 0);
            case EXTREME -> random.longs(hidden).mapToInt(element::anyValue).toArray();
            case ORDINARY -> ordinaryRow(random, element, hidden);
        };
    }

    /** A stretch of one long row, which is many times faster than making each anew. */
    private static int[] ordinaryRow(SplittableRandom random, Element element, int hidden) {
        int[] pool = POOLS.computeIfAbsent(element, unused -> new SplittableRandom(1)
                .longs(POOL_LENGTH)
                .mapToInt(element::ordinaryValue)
                .toArray());
        int first = random.nextInt(POOL_LENGTH - hidden);
        return Arrays.copyOfRange(pool, first, first + hidden);
    }

    /** The gradient of the weight that this token gave an expert. */
    public float weightGradient(int expert) {
        return (float) new SplittableRandom(key * 31 + expert).nextDouble(-1, 1);
    }
}
