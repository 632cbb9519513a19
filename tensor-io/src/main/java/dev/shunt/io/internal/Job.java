package dev.shunt.io.internal;

import dev.shunt.device.DType;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockKernels;
import dev.shunt.quant.internal.Blocks;
import java.util.List;

/** What becomes of one tensor of a checkpoint. */
sealed interface Job {
    /** The tensor, whose shard the results go to. */
    Checkpoint.Entry source();

    List<StoredTensor> results();

    default String name() {
        return source().tensor().name();
    }

    record Copy(Checkpoint.Entry source) implements Job {
        @Override
        public List<StoredTensor> results() {
            return List.of(source.tensor());
        }
    }

    /** A job with values on one side, and a payload and scales on the other. */
    sealed interface Recode extends Job {
        Recipe recipe();

        BlockKernels.Types types();

        default Pieces pieces() {
            return new Pieces(source().tensor().shape(), blocks());
        }

        default Blocks blocks() {
            return Blocks.asLaid(recipe()).withScaleType(types().scales());
        }
    }

    record Quantize(Checkpoint.Entry source, Recipe recipe) implements Recode {
        @Override
        public BlockKernels.Types types() {
            return new BlockKernels.Types(source.tensor().type().dtype().orElseThrow(), DType.E4M3, recipe.scaleType());
        }

        String scalesName() {
            return name() + Weights.SCALES_SUFFIX;
        }

        @Override
        public List<StoredTensor> results() {
            return Weights.quantized(source.tensor(), recipe);
        }
    }

    record Dequantize(Checkpoint.Entry source, Checkpoint.Entry scales, Recipe recipe, DType dtype) implements Recode {
        @Override
        public BlockKernels.Types types() {
            DType scaleType = scales.tensor().type().dtype().orElseThrow();
            return new BlockKernels.Types(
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
