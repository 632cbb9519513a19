package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.Recipe;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.BlockRecipe;
import dev.shunt.test.reference.DispatchPayload;

/**
 * What a step dispatches: the types and widths of its tensors, and their contents.
 *
 * @param scaleType that of the delivered scales
 * @param scales of a delivered row; 0 for none
 * @param forwarded whether the scales are sent too
 */
record DispatchInputs(
        DispatchPayload dispatchPayload,
        DType sentType,
        DType deliveredType,
        int length,
        DType scaleType,
        int scales,
        boolean forwarded) {
    static DispatchInputs plain(EpConfig config) {
        DType dtype = config.dtype();
        DispatchPayload dispatchPayload = DispatchPayload.verbatim(config.hidden() * dtype.bytes(), 0);
        return new DispatchInputs(dispatchPayload, dtype, dtype, config.hidden(), DType.FP32, 0, false);
    }

    static DispatchInputs of(EpConfig config, HandleConfig handle) {
        return handle.dispatchRecipe()
                .map(recipe -> quantized(config, recipe))
                .or(() -> handle.forwarding().map(tokens -> forwarded(config, tokens)))
                .orElse(plain(config));
    }

    private static DispatchInputs quantized(EpConfig config, Recipe recipe) {
        int hidden = config.hidden();
        BlockRecipe blocks = Recipes.of(recipe);
        DispatchPayload dispatchPayload = DispatchPayload.quantized(Recipes.elementOf(config.dtype()), hidden, blocks);
        return new DispatchInputs(
                dispatchPayload,
                config.dtype(),
                recipe.payloadType(),
                hidden,
                recipe.scaleType(),
                blocks.scalesAcross(hidden),
                false);
    }

    private static DispatchInputs forwarded(EpConfig config, Forwarding tokens) {
        DType type = tokens.payloadType();
        int length = type == DType.FP4X2 ? config.hidden() / 2 : config.hidden();
        int scales = tokens.scalesPerToken();
        DispatchPayload dispatchPayload = DispatchPayload.verbatim(
                length * type.bytes(), scales * tokens.scaleType().bytes());
        return new DispatchInputs(dispatchPayload, type, type, length, tokens.scaleType(), scales, true);
    }

    int deliveredLength() {
        return deliveredType == DType.FP4X2 && !forwarded ? length / 2 : length;
    }

    /** What padding holds. */
    DispatchPayload.ScaledRow zeros() {
        return new DispatchPayload.ScaledRow(
                new byte[deliveredLength() * deliveredType.bytes()], new byte[scales * scaleType.bytes()]);
    }
}
