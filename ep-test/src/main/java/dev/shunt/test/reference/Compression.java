package dev.shunt.test.reference;

/** What combine does to a partial sum on its way, as the contract words it. */
public enum Compression {
    NONE,
    FP8,
    NVFP4;

    private static final BlockRecipe ROWS_OF_128 = new BlockRecipe(1, 128, BlockRecipe.Scale.EXACT);
    private static final int NVFP4_BLOCK = 16;

    /** A row that has been rounded to its type, as it arrives. */
    float[] roundTrip(float[] row, Element element) {
        return switch (this) {
            case NONE -> row;
            case FP8 ->
                element.decode(ROWS_OF_128.dequantize(ROWS_OF_128.quantize(row, row.length), row.length, element));
            case NVFP4 -> element.decode(nvfp4(row, element));
        };
    }

    private static int[] nvfp4(float[] row, Element element) {
        float amax = Math.max(1e-4f, amaxOf(row, 0, row.length));
        float g = Float.isFinite(amax) ? 2688 / amax : Float.NaN;
        int[] result = new int[row.length];
        for (int from = 0; from < row.length; from += NVFP4_BLOCK) {
            int to = Math.min(from + NVFP4_BLOCK, row.length);
            float s = NarrowFloat.E4M3.decode(NarrowFloat.E4M3.encode(g * amaxOf(row, from, to) / 6));
            for (int i = from; i < to; i++) {
                float q = s == 0 ? 0 : NarrowFloat.E2M1.decode(NarrowFloat.E2M1.encode(row[i] * g / s));
                result[i] = element.encodeSaturating(q * s / g);
            }
        }
        return result;
    }

    private static float amaxOf(float[] row, int from, int to) {
        float amax = 0;
        for (int i = from; i < to; i++) {
            amax = Math.max(amax, Math.abs(row[i]));
        }
        return amax;
    }
}
