package dev.shunt.quant;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.ConvertKernel;

/**
 * Converts elements between two float types, with no scales, under the rules of a {@link Quantizer}'s calls.
 *
 * <p>It rounds to nearest even. E4M3, E5M2 and FP4 saturate, at infinity too, and FP4 takes a NaN to 6. E8M0 takes a
 * magnitude up to the next power of two.
 */
public final class Converter {
    private final ConvertKernel kernel;

    private Converter(ConvertKernel kernel) {
        this.kernel = kernel;
    }

    /**
     * Compiles and loads the kernel.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    public static Converter create(Device device, DType from, DType to) {
        Require.nonNull(device, "device");
        Require.nonNull(from, "from");
        Require.nonNull(to, "to");
        return new Converter(new ConvertKernel(Backend.of(device), from, to, ConvertKernel.Instructions.BEST));
    }

    /**
     * The tensors hold as many numbers, in any shapes; an element of {@link DType#FP4X2} counts as two.
     *
     * @apiNote Not collective. It only enqueues, allocating nothing, and may be captured.
     */
    public void convert(Tensor source, Tensor target, Stream stream) {
        Require.nonNull(source, "source");
        Require.nonNull(target, "target");
        Require.nonNull(stream, "stream");
        kernel.convert(source, target, stream);
    }
}
