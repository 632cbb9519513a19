package dev.shunt.checkpoint.internal.convert;

import dev.shunt.checkpoint.internal.model.BlockSizes;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.device.DType;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.QuantizerTypes;
import java.util.List;

/** What becomes of one tensor of a checkpoint. */
sealed interface TensorTask {
    /** The tensor, whose shard the results go to. */
    Checkpoint.Entry source();

    List<StoredTensor> results();

    /** What is done, and why. */
    String describe();

    default String name() {
        return source().tensor().name();
    }

    record Copy(Checkpoint.Entry source, String reason) implements TensorTask {
        @Override
        public String describe() {
            return "copy (" + reason + ")";
        }

        @Override
        public List<StoredTensor> results() {
            return List.of(source.tensor());
        }
    }

    /** A task with values on one side, and a payload and scales on the other. */
    sealed interface Recode extends TensorTask {
        Recipe recipe();

        QuantizerTypes types();

        default Pieces pieces() {
            return new Pieces(source().tensor().shape(), blocks());
        }

        default BlockFormat blocks() {
            return BlockFormat.asLaid(recipe()).withScaleType(types().scales());
        }
    }

    record Quantize(Checkpoint.Entry source, Recipe recipe, String reason) implements Recode {
        @Override
        public String describe() {
            return "quantize (" + reason + ")";
        }

        @Override
        public QuantizerTypes types() {
            return new QuantizerTypes(source.tensor().type().dtype().orElseThrow(), DType.E4M3, recipe.scaleType());
        }

        String scalesName() {
            return name() + WeightNames.SCALES_SUFFIX;
        }

        @Override
        public List<StoredTensor> results() {
            return WeightNames.quantized(source.tensor(), recipe);
        }
    }

    record Dequantize(Checkpoint.Entry source, Checkpoint.Entry scales, Recipe recipe, DType dtype, String reason)
            implements Recode {
        @Override
        public String describe() {
            return "dequantize, and drop " + scales.tensor().name() + " (" + reason + " " + recipe + ")";
        }

        @Override
        public Pieces pieces() {
            List<Long> shape = source.tensor().shape();
            return BlockSizes.isOne(scales.tensor().shape())
                    ? Pieces.ofOneScale(shape, blocks())
                    : new Pieces(shape, blocks());
        }

        @Override
        public QuantizerTypes types() {
            DType scaleType = scales.tensor().type().dtype().orElseThrow();
            return new QuantizerTypes(
                    dtype,
                    source.tensor().type().dtype().orElseThrow(),
                    scaleType == DType.UINT8 ? DType.E8M0 : scaleType);
        }

        @Override
        public List<StoredTensor> results() {
            return List.of(StoredTensor.of(
                    name(), StoredType.of(dtype), source.tensor().shape()));
        }
    }
}
