package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.Recipe;
import dev.shunt.test.reference.BlockRecipe;
import dev.shunt.test.reference.Freight;

/**
 * What a step dispatches: the types and widths of its tensors, and their contents.
 *
 * @param scaleType that of the delivered scales
 * @param scales of a delivered row; 0 for none
 * @param forwarded whether the scales are sent too
 */
record Shipment(
        Freight freight,
        DType sentType,
        DType deliveredType,
        int length,
        DType scaleType,
        int scales,
        boolean forwarded) {
    static Shipment plain(EpConfig config) {
        DType dtype = config.dtype();
        Freight freight = Freight.verbatim(config.hidden() * dtype.bytes(), 0);
        return new Shipment(freight, dtype, dtype, config.hidden(), DType.FP32, 0, false);
    }

    static Shipment of(EpConfig config, HandleConfig handle) {
        return handle.dispatchRecipe()
                .map(recipe -> quantized(config, recipe))
                .or(() -> handle.forwarding().map(tokens -> forwarded(config, tokens)))
                .orElse(plain(config));
    }

    private static Shipment quantized(EpConfig config, Recipe recipe) {
        int hidden = config.hidden();
        BlockRecipe blocks = Recipes.of(recipe);
        Freight freight = Freight.quantized(Recipes.elementOf(config.dtype()), hidden, blocks);
        return new Shipment(
                freight, config.dtype(), DType.E4M3, hidden, recipe.scaleType(), blocks.scalesAcross(hidden), false);
    }

    private static Shipment forwarded(EpConfig config, Forwarding tokens) {
        DType type = tokens.payloadType();
        int length = type == DType.FP4X2 ? config.hidden() / 2 : config.hidden();
        int scales = tokens.scalesPerToken();
        Freight freight = Freight.verbatim(
                length * type.bytes(), scales * tokens.scaleType().bytes());
        return new Shipment(freight, type, type, length, tokens.scaleType(), scales, true);
    }

    /** What padding holds. */
    Freight.Parcel zeros() {
        return new Freight.Parcel(new byte[length * deliveredType.bytes()], new byte[scales * scaleType.bytes()]);
    }
}
