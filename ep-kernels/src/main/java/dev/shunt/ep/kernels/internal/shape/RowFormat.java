package dev.shunt.ep.kernels.internal.shape;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.FloatTypes;
import dev.shunt.quant.internal.RowCodec;
import dev.shunt.quant.internal.WireRow;
import org.jspecify.annotations.Nullable;

/**
 * What an operation's rows are. With scales, they travel as a {@link WireRow}. The device half is
 * {@code ep/rows.cuh}.
 *
 * @param inputType of the tensor that the operation reads
 * @param outputType of the one that it writes
 * @param length the elements of a row of the input
 * @param scaleType of the scales that dispatch delivers
 * @param scales of a row; 0 if dispatch delivers none
 * @param blocks how dispatch quantizes or combine compresses, if it does
 */
public record RowFormat(
        DType inputType,
        DType outputType,
        int length,
        DType scaleType,
        int scales,
        @Nullable BlockFormat blocks) {
    private static final int LINE_BYTES = 128;
    private static final int LEAST_PADDED_BYTES = 16 * LINE_BYTES;

    public static RowFormat plain(DType dtype, int hidden) {
        return ofCombine(dtype, hidden, CombineFormat.PLAIN);
    }

    public static RowFormat ofDispatch(DType dtype, int hidden, HandleConfig handle) {
        if (handle.dispatchRecipe().isPresent()) {
            BlockFormat blocks = BlockFormat.of(handle.dispatchRecipe().get());
            return new RowFormat(
                    dtype, blocks.payloadType(), hidden, blocks.scaleType(), blocks.scalesIn(hidden), blocks);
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
        return new RowFormat(type, type, length, tokens.scaleType(), tokens.scalesPerToken(), null);
    }

    public static RowFormat ofCombine(DType dtype, int hidden, CombineFormat format) {
        BlockFormat blocks = format == CombineFormat.PLAIN
                ? null
                : RowCodec.valueOf(format.name()).blocks();
        return new RowFormat(dtype, dtype, hidden, DType.FP32, 0, blocks);
    }

    public boolean isScaled() {
        return scales > 0;
    }

    public boolean quantizes() {
        return blocks != null && isScaled();
    }

    /** Null unless it is combine's, and compressed. */
    public @Nullable RowCodec codec() {
        return blocks == null || isScaled() ? null : RowCodec.of(blocks);
    }

    public boolean forwards() {
        return isScaled() && !quantizes();
    }

    public int inputBytes() {
        return length * inputType.bytes();
    }

    /** The elements of a row of the output. */
    public int outputLength() {
        return blocks != null && isScaled() ? (int) blocks.payloadLength(length) : length;
    }

    public int outputBytes() {
        return outputLength() * outputType.bytes();
    }

    /** Of all of a row's scales. */
    public int scaleBytes() {
        return scales * scaleType.bytes();
    }

    /** On the wire. */
    public int scalesOffset() {
        return WireRow.scalesOffset(outputBytes());
    }

    public int wireBytes() {
        RowCodec codec = codec();
        if (codec != null) {
            return codec.bytes(length);
        }
        return isScaled() ? WireRow.factorOffset(outputBytes(), scaleBytes()) : outputBytes();
    }

    /** From one row to the next in staging: whole cache lines, where that adds little to a row that has scales. */
    public int stagedBytes() {
        int wire = wireBytes();
        return wire != outputBytes() && wire >= LEAST_PADDED_BYTES ? (int) Sizes.roundUp(wire, LINE_BYTES) : wire;
    }

    public String cppName() {
        if (forwards()) {
            return "shunt::ep::ForwardedRows<" + inputType.bytes() + ", " + inputBytes() + ", " + scaleType.bytes()
                    + ", " + scales + ">";
        }
        String tokens = FloatTypes.cppNameOf(inputType) + ", " + length;
        if (blocks != null && isScaled()) {
            return "shunt::ep::QuantizedRows<" + tokens + ", " + blocks.cppName() + ">";
        }
        RowCodec codec = codec();
        return codec == null
                ? "shunt::ep::PlainRows<" + tokens + ">"
                : "shunt::ep::CompressedRows<" + tokens + ", " + codec.cppName() + ">";
    }
}
