package dev.shunt.test.reference;

import java.util.Arrays;
import java.util.SplittableRandom;

/** A token and its routing. Its row, and each expert's output for it, follow from its key and are never stored. */
public final class Token {
    private final long key;
    private final long[] ids;
    private final float[] weights;
    private final boolean extreme;

    public Token(long key, long[] ids, float[] weights) {
        this(key, ids.clone(), weights.clone(), false);
    }

    private Token(long key, long[] ids, float[] weights, boolean extreme) {
        this.key = key;
        this.ids = ids;
        this.weights = weights;
        this.extreme = extreme;
    }

    /** The same token, but its experts' outputs include subnormals, infinities and NaNs. */
    public Token withExtremeOutputs() {
        return new Token(key, ids, weights, true);
    }

    /** Another token with the same routing. */
    public Token withOtherRows() {
        return new Token(~key, ids, weights, extreme);
    }

    public long[] ids() {
        return ids.clone();
    }

    public float[] weights() {
        return weights.clone();
    }

    /** Any bits at all, since dispatch must not care. */
    public int[] row(Element element, int hidden) {
        SplittableRandom random = new SplittableRandom(key);
        int[] row = new int[hidden];
        Arrays.setAll(row, column -> element.anyValue(random.nextLong()));
        return row;
    }

    /** What an expert (in the rank-major layout, a rank) makes of this token. */
    public int[] output(int producer, Element element, int hidden) {
        SplittableRandom random = new SplittableRandom(key * 65_537 + producer + 1).split();
        int[] row = new int[hidden];
        Arrays.setAll(
                row,
                column -> extreme ? element.anyValue(random.nextLong()) : element.ordinaryValue(random.nextLong()));
        return row;
    }

    /** The gradient of the weight that this token gave an expert. */
    public float weightGradient(int expert) {
        return (float) new SplittableRandom(key * 31 + expert).nextDouble(-1, 1);
    }
}
