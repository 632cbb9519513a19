package dev.shunt.ep.kernels.internal.shape;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.FloatTypes;
import dev.shunt.quant.internal.RowCodec;
import org.jspecify.annotations.Nullable;

/**
 * What an operation's rows are. The device half is {@code ep/rows.cuh}.
 *
 * <pre>
 * on the wire, which is in staging and on the network:  | payload | scales |, each padded to 16 bytes if it has both
 * </pre>
 *
 * @param inputType of the tensor that the operation reads
 * @param outputType of the one that it writes
 * @param length the elements of a row of either
 * @param scaleType of the scales that dispatch delivers
 * @param scales of a row; 0 if dispatch delivers none
 * @param blocks how dispatch quantizes, if it does
 * @param codec how combine compresses, if it does
 */
public record RowFormat(
        DType inputType,
        DType outputType,
        int length,
        DType scaleType,
        int scales,
        @Nullable BlockFormat blocks,
        @Nullable RowCodec codec) {
    private static final int PART_BYTES = 16;

    public static RowFormat plain(DType dtype, int hidden) {
        return ofCombine(dtype, hidden, CombineFormat.PLAIN);
    }

    public static RowFormat ofDispatch(DType dtype, int hidden, HandleConfig handle) {
        if (handle.dispatchRecipe().isPresent()) {
            BlockFormat blocks = BlockFormat.of(handle.dispatchRecipe().get());
            int scales = (int) Sizes.ceilDiv(hidden, blocks.columns());
            return new RowFormat(dtype, DType.E4M3, hidden, blocks.scaleType(), scales, blocks, null);
        }
        if (handle.forwarding().isEmpty()) {
            return plain(dtype, hidden);
        }
        Forwarding tokens = handle.forwarding().get();
        DType type = tokens.payloadType();
        if (type == DType.FP4X2 && hidden % 2 != 0) {
            throw new IllegalArgumentException(
                    "an FP4X2 payload holds pairs, but hidden is " + hidden + "; pad the tokens to an even size");
        }
        int length = type == DType.FP4X2 ? hidden / 2 : hidden;
        return new RowFormat(type, type, length, tokens.scaleType(), tokens.scalesPerToken(), null, null);
    }

    public static RowFormat ofCombine(DType dtype, int hidden, CombineFormat format) {
        RowCodec codec = format == CombineFormat.PLAIN ? null : RowCodec.valueOf(format.name());
        return new RowFormat(dtype, dtype, hidden, DType.FP32, 0, null, codec);
    }

    public boolean isScaled() {
        return scales > 0;
    }

    public boolean quantizes() {
        return blocks != null;
    }

    public boolean forwards() {
        return isScaled() && !quantizes();
    }

    public int inputBytes() {
        return length * inputType.bytes();
    }

    public int outputBytes() {
        return length * outputType.bytes();
    }

    /** Of all of a row's scales. */
    public int scaleBytes() {
        return scales * scaleType.bytes();
    }

    /** On the wire. */
    public int scalesOffset() {
        return (int) Sizes.roundUp(outputBytes(), PART_BYTES);
    }

    public int wireBytes() {
        if (codec != null) {
            return codec.bytes(length);
        }
        return isScaled() ? scalesOffset() + (int) Sizes.roundUp(scaleBytes(), PART_BYTES) : outputBytes();
    }

    public String cppName() {
        if (forwards()) {
            return "shunt::ep::ForwardedRows<" + inputType.bytes() + ", " + inputBytes() + ", " + scaleType.bytes()
                    + ", " + scales + ">";
        }
        String tokens = FloatTypes.cppNameOf(inputType) + ", " + length;
        if (blocks != null) {
            return "shunt::ep::QuantizedRows<" + tokens + ", " + blocks.cppName() + ">";
        }
        return codec == null
                ? "shunt::ep::PlainRows<" + tokens + ">"
                : "shunt::ep::CompressedRows<" + tokens + ", " + codec.cppName() + ">";
    }
}
