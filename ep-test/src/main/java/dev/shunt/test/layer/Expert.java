package dev.shunt.test.layer;

/** {@code down · (silu(gate · x) * (up · x))}, in plain FP32. */
final class Expert implements FeedForward {
    private final int hidden;
    private final int inner;
    private final float[] gateUp;
    private final float[] down;

    /** Takes the matrices row by row: {@code [2I, H]} with the gate's rows first, and {@code [H, I]}. */
    Expert(int hidden, float[] gateUp, float[] down) {
        this.hidden = hidden;
        this.gateUp = gateUp;
        this.down = down;
        inner = down.length / hidden;
    }

    @Override
    public void addTo(float[] sum, float weight, float[] token) {
        float[] activations = new float[inner];
        for (int i = 0; i < inner; i++) {
            float gate = dot(gateUp, i, token);
            activations[i] = gate / (1 + (float) Math.exp(-gate)) * dot(gateUp, inner + i, token);
        }
        for (int column = 0; column < hidden; column++) {
            sum[column] += weight * dot(down, column, activations);
        }
    }

    private static float dot(float[] matrix, int row, float[] vector) {
        float sum = 0;
        for (int i = 0; i < vector.length; i++) {
            sum += matrix[row * vector.length + i] * vector[i];
        }
        return sum;
    }
}
