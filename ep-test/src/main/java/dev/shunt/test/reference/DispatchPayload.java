package dev.shunt.test.reference;

/** What a dispatch is given for a token, and what it must deliver. */
public interface DispatchPayload {
    /** A row's bytes, and those of its scales, if it has any. */
    @SuppressWarnings("ArrayRecordComponent") // never compared
    record ScaledRow(byte[] row, byte[] scales) {}

    ScaledRow sent(Token token);

    default ScaledRow delivered(Token token) {
        return sent(token);
    }

    /** Any bits at all, since dispatch must not care. */
    static DispatchPayload verbatim(int rowBytes, int scaleBytes) {
        return token -> new ScaledRow(token.noise(0, rowBytes), token.noise(1, scaleBytes));
    }

    static DispatchPayload quantized(Element element, int hidden, BlockRecipe recipe) {
        return new DispatchPayload() {
            @Override
            public ScaledRow sent(Token token) {
                return new ScaledRow(element.bytesOf(token.activations(element, hidden)), new byte[0]);
            }

            @Override
            public ScaledRow delivered(Token token) {
                BlockRecipe.Result result = recipe.quantize(element.decode(token.activations(element, hidden)), hidden);
                return new ScaledRow(result.payload(), recipe.bytesOf(result.scales()));
            }
        };
    }
}
