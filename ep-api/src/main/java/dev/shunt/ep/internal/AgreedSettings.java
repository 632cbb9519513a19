package dev.shunt.ep.internal;

import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import java.util.LinkedHashMap;
import java.util.Map;

/** The settings that every rank must give alike, under the names that an error shows. */
final class AgreedSettings {
    private AgreedSettings() {}

    static Map<String, Object> of(EpConfig config) {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("algorithm", config.algorithm());
        fields.put("experts", config.experts());
        fields.put("topK", config.topK());
        fields.put("hidden", config.hidden());
        fields.put("maxTokens", config.maxTokens());
        fields.put("dtype", config.dtype());
        fields.put(
                "chunkTokens",
                config.chunkTokens().isPresent() ? config.chunkTokens().getAsInt() : "none");
        fields.put("senders", config.senders().map(Object::toString).orElse("all"));
        fields.put("lanes", config.lanes());
        fields.put("transfer", config.transfer());
        fields.put("zeroCopy", config.zeroCopy());
        fields.put("expertIds", config.expertIds());
        fields.put("masking", config.masking());
        fields.put(
                "stagingBudget",
                config.stagingBudget().isPresent() ? config.stagingBudget().getAsLong() : "none");
        return fields;
    }

    static Map<String, Object> of(EpConfig config, HandleConfig handle) {
        Map<String, Object> fields = of(config);
        fields.put("layout", handle.layout());
        fields.put("lane", handle.lane());
        fields.put("the handle's maxTokens", handle.maxTokens().orElse(config.maxTokens()));
        fields.put("the handle's topK", handle.topK().orElse(config.topK()));
        fields.put("the handle's hidden", handle.hidden().orElse(config.hidden()));
        fields.put("the handle's dtype", handle.dtype().orElse(config.dtype()));
        fields.put("alignment", handle.alignment());
        fields.put("capacity", handle.capacity().isPresent() ? handle.capacity().getAsInt() : "none");
        fields.put("overflow", handle.overflow());
        boolean byDefault = config.algorithm() == Algorithm.LOW_LATENCY && handle.layout() == Layout.EXPERT_MAJOR;
        fields.put("weightsInCombine", handle.statedWeightsInCombine().orElse(byDefault));
        fields.put(
                "the dispatch recipe",
                handle.dispatchRecipe().map(Object::toString).orElse("none"));
        fields.put("forwarding", handle.forwarding().map(Object::toString).orElse("none"));
        fields.put("the combine format", handle.combineFormat());
        fields.put("workspace", handle.workspace());
        return fields;
    }
}
