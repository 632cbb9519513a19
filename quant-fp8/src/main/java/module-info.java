import org.jspecify.annotations.NullMarked;

/** Block quantization to FP8, on the host and on CUDA. Start at {@link dev.shunt.quant.Quantizer}. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.quant {
    requires transitive dev.shunt.device;

    exports dev.shunt.quant;
    exports dev.shunt.quant.internal to
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard,
            dev.shunt.checkpoint;
}
