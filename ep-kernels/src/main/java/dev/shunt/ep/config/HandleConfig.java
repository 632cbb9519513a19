package dev.shunt.ep.config;

import dev.shunt.device.DType;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.internal.Require;
import dev.shunt.quant.Recipe;
import java.util.List;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.function.Consumer;

/** What a handle is created with. Immutable: each {@code with} method returns a copy. All ranks must agree. */
public final class HandleConfig {
    private static final List<Recipe> DISPATCH_RECIPES = List.of(
            Recipe.fp8(1, 128),
            Recipe.fp8(1, 128).withRoundScales(),
            Recipe.fp8(1, 128).withE8m0Scales(),
            Recipe.mxfp8(),
            Recipe.fp8(1, Recipe.WHOLE),
            Recipe.fp8PerToken());

    private final Layout layout;
    private final Values values;

    private static final class Values {
        int lane;
        OptionalInt maxTokens = OptionalInt.empty();
        OptionalInt topK = OptionalInt.empty();
        OptionalInt hidden = OptionalInt.empty();
        Optional<DType> dtype = Optional.empty();
        int alignment = 1;
        OptionalInt capacity = OptionalInt.empty();
        Overflow overflow = Overflow.FAIL;
        Optional<Boolean> weightsInCombine = Optional.empty();
        Optional<Recipe> dispatchRecipe = Optional.empty();
        Optional<Forwarding> forwarding = Optional.empty();
        CombineFormat combineFormat = CombineFormat.PLAIN;
        boolean workspace;
    }

    private HandleConfig(Layout layout, Values values) {
        this.layout = layout;
        this.values = values;
    }

    /** On lane 0, with the group's sizes and type, no padding or quantization, and room for the worst case. */
    public static HandleConfig of(Layout layout) {
        Require.nonNull(layout, "layout");
        return new HandleConfig(layout, new Values());
    }

    /** Handles on different lanes can be in flight together. */
    public HandleConfig withLane(int index) {
        return with(copy -> copy.lane = index);
    }

    /** Fewer tokens than the group allows, for smaller buffers. */
    public HandleConfig withMaxTokens(int count) {
        return with(copy -> copy.maxTokens = OptionalInt.of(Limit.MAX_TOKENS.check(count)));
    }

    /** Fewer ids for each token than the group has. */
    public HandleConfig withTopK(int count) {
        return with(copy -> copy.topK = OptionalInt.of(Limit.TOP_K.check(count)));
    }

    /** Another number of elements in a token, which must not take more bytes than the group's. */
    public HandleConfig withHidden(int size) {
        return with(copy -> copy.hidden = OptionalInt.of(Limit.HIDDEN.check(size)));
    }

    /** Another type of token, under the same rule: BF16, FP16 or FP32. */
    public HandleConfig withDtype(DType type) {
        return with(copy -> copy.dtype = Optional.of(EpConfig.checkTokenType(type)));
    }

    /** High throughput, expert-major: pads each expert's rows with zeros, to a multiple of this many. */
    public HandleConfig withAlignment(int rows) {

        return with(copy -> copy.alignment = Limit.ALIGNMENT.check(rows));
    }

    /** High throughput: a rank receives at most this many rows, padding included. */
    public HandleConfig withCapacity(int rows, Overflow policy) {
        Require.nonNull(policy, "policy");
        return with(copy -> {
            copy.capacity = OptionalInt.of(Limit.CAPACITY.check(rows));
            copy.overflow = policy;
        });
    }

    /** The same as {@code withWeightsInCombine(true)}. */
    public HandleConfig withWeightsInCombine() {
        return withWeightsInCombine(true);
    }

    /**
     * Expert-major: whether combine multiplies each row by its weight. If not, it only adds, and the experts apply
     * {@code Received.weights()}. Left unsaid, it does with low latency, but not with high throughput.
     */
    public HandleConfig withWeightsInCombine(boolean applied) {
        return with(copy -> copy.weightsInCombine = Optional.of(applied));
    }

    /**
     * Dispatch quantizes the tokens as it sends them, and delivers a payload with scales. It replaces any forwarding.
     *
     * @param recipe {@code fp8(1, 128)} with any kind of scales, {@code mxfp8}, {@code nvfp4}, {@code fp8PerToken},
     *     {@code fp8(1, WHOLE)} or {@code fp8PerTensor}
     */
    public HandleConfig withQuantizedDispatch(Recipe recipe) {
        Require.nonNull(recipe, "recipe");
        if (!DISPATCH_RECIPES.contains(recipe) && recipe.givenScale().isEmpty()) {
            throw new IllegalArgumentException("dispatch quantizes by nvfp4, by fp8PerTensor or by one of "
                    + DISPATCH_RECIPES + ", but got " + recipe + "; use a Quantizer first, and withForwardedDispatch");
        }
        return with(copy -> {
            copy.dispatchRecipe = Optional.of(recipe);
            copy.forwarding = Optional.empty();
        });
    }

    /** Dispatch takes tokens that are quantized already, with their scales. It replaces any recipe. */
    public HandleConfig withForwardedDispatch(Forwarding tokens) {
        Require.nonNull(tokens, "tokens");
        return with(copy -> {
            copy.forwarding = Optional.of(tokens);
            copy.dispatchRecipe = Optional.empty();
        });
    }

    /** Combine compresses each rank's partial sum of a token. Its tensors keep the tokens' type. */
    public HandleConfig withQuantizedCombine(CombineFormat format) {
        Require.nonNull(format, "format");
        return with(copy -> copy.combineFormat = format);
    }

    /**
     * Low latency: a stricter contract, under which ranks wait for one another less.
     *
     * <ul>
     *   <li>Dispatch and combine alternate. A call out of turn is an error.
     *   <li>Dispatch fills the tokens of the handle's own {@code allocateReceived()}. They are valid until combine,
     *       after which peers may write the next step's.
     *   <li>Peers may read the experts' output, if it is in a window, until the next dispatch has ended.
     * </ul>
     */
    public HandleConfig withWorkspace() {
        return with(copy -> copy.workspace = true);
    }

    /** See {@link #of}. */
    public Layout layout() {
        return layout;
    }

    /** See {@link #withLane}. */
    public int lane() {
        return values.lane;
    }

    /** See {@link #withMaxTokens}. */
    public OptionalInt maxTokens() {
        return values.maxTokens;
    }

    /** See {@link #withTopK}. */
    public OptionalInt topK() {
        return values.topK;
    }

    /** See {@link #withHidden}. */
    public OptionalInt hidden() {
        return values.hidden;
    }

    /** See {@link #withDtype}. */
    public Optional<DType> dtype() {
        return values.dtype;
    }

    /** See {@link #withAlignment}. */
    public int alignment() {
        return values.alignment;
    }

    /** See {@link #withCapacity}. */
    public OptionalInt capacity() {
        return values.capacity;
    }

    /** See {@link #withCapacity}. */
    public Overflow overflow() {
        return values.overflow;
    }

    /** Whether they were asked for; see {@link #withWeightsInCombine(boolean)}. */
    public boolean weightsInCombine() {
        return values.weightsInCombine.orElse(false);
    }

    /** Empty if it was left unsaid; see {@link #withWeightsInCombine(boolean)}. */
    public Optional<Boolean> statedWeightsInCombine() {
        return values.weightsInCombine;
    }

    /** See {@link #withQuantizedDispatch}. */
    public Optional<Recipe> dispatchRecipe() {
        return values.dispatchRecipe;
    }

    /** See {@link #withForwardedDispatch}. */
    public Optional<Forwarding> forwarding() {
        return values.forwarding;
    }

    /** See {@link #withQuantizedCombine}. */
    public CombineFormat combineFormat() {
        return values.combineFormat;
    }

    /** See {@link #withWorkspace}. */
    public boolean workspace() {
        return values.workspace;
    }

    private HandleConfig with(Consumer<Values> change) {
        Values copy = new Values();
        copy.lane = values.lane;
        copy.maxTokens = values.maxTokens;
        copy.topK = values.topK;
        copy.hidden = values.hidden;
        copy.dtype = values.dtype;
        copy.alignment = values.alignment;
        copy.capacity = values.capacity;
        copy.overflow = values.overflow;
        copy.weightsInCombine = values.weightsInCombine;
        copy.dispatchRecipe = values.dispatchRecipe;
        copy.forwarding = values.forwarding;
        copy.combineFormat = values.combineFormat;
        copy.workspace = values.workspace;
        change.accept(copy);
        return new HandleConfig(layout, copy);
    }
}
