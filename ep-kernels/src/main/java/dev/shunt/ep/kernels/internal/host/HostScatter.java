package dev.shunt.ep.kernels.internal.host;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.HostQuantize;
import dev.shunt.quant.internal.Matrices;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * Copies a row and its scales, as {@code ep/scaled_scatter.cuh} does. Name its source, and then each destination. A
 * token is quantized into the first, and copied from there to the others.
 */
public final class HostScatter {
    private static final long UNQUANTIZED = -1;

    private final RowFormat format;
    private final RowArguments tensors;
    private final int scaleBytes;
    private final @Nullable HostQuantize quantizer;
    private final Matrices oneRow = new Matrices();
    private ByteBuffer arguments = ByteBuffer.allocate(0);

    // The source.
    private long row;
    private long scales;
    private long stride;

    public HostScatter(RowFormat format, RowArguments tensors) {
        this.format = format;
        this.tensors = tensors;
        scaleBytes = format.scaleType().bytes();
        BlockFormat blocks = format.blocks();
        quantizer = blocks == null ? null : new HostQuantize(format.inputType(), blocks);
    }

    /** Opens an operation. */
    public void begin(ByteBuffer ofKernel) {
        arguments = ofKernel;
    }

    public void fromToken(int token) {
        row = tensors.input(arguments) + (long) token * format.inputBytes();
        scales = format.forwards() ? tensors.inputScales().firstOf(arguments, token, scaleBytes) : UNQUANTIZED;
        stride = tensors.inputScales().columnStride(arguments);
    }

    /** A token read zero-copy from a peer, whose scales are row-major. */
    public void fromPeerInput(long rows, long theirScales, int token) {
        row = rows + (long) token * format.inputBytes();
        scales = theirScales + (long) token * format.scaleBytes();
        stride = 1;
    }

    public void fromWire(long address) {
        row = address;
        scales = address + format.scalesOffset();
        stride = 1;
    }

    public void toWire(long address) {
        copyTo(address, address + format.scalesOffset(), 1);
    }

    /** To a row of a peer's output, with any scales on the wire at {@code wireRow}. */
    public void toPeer(long output, int slot, long wireRow) {
        copyTo(output + (long) slot * format.outputBytes(), wireRow + format.scalesOffset(), 1);
    }

    /** Only the scales of a row on the wire, whose payload is in place already. */
    public void scalesToSlot(int slot) {
        copyScales(scalesOf(slot), tensors.outputScales().columnStride(arguments));
    }

    /** {@code output} may be a peer's only if there are no scales. */
    public void toSlot(long output, int slot) {
        copyTo(
                output + (long) slot * format.outputBytes(),
                scalesOf(slot),
                tensors.outputScales().columnStride(arguments));
    }

    /** Fills a row of the output with zeros. */
    public void clear(int slot) {
        HostMemory.clear(tensors.output(arguments) + (long) slot * format.outputBytes(), format.outputBytes());
        long step = tensors.outputScales().columnStride(arguments) * scaleBytes;
        for (int scale = 0; scale < format.scales(); scale++) {
            HostMemory.clear(scalesOf(slot) + scale * step, scaleBytes);
        }
    }

    private long scalesOf(int slot) {
        return format.isScaled() ? tensors.outputScales().firstOf(arguments, slot, scaleBytes) : 0;
    }

    private void copyTo(long toRow, long toScales, long toStride) {
        if (quantizer != null && scales == UNQUANTIZED) {
            quantizer.run(
                    oneRow.at(row, toRow, toScales).shape(1, 1, format.length()).strides(0, 0, toStride));
            row = toRow;
            scales = toScales;
            stride = toStride;
            return;
        }
        HostMemory.copy(row, toRow, format.outputBytes());
        copyScales(toScales, toStride);
    }

    private void copyScales(long toScales, long toStride) {
        if (toScales == scales) {
            return;
        }
        if (stride == 1 && toStride == 1) {
            HostMemory.copy(scales, toScales, format.scaleBytes());
            return;
        }
        for (int scale = 0; scale < format.scales(); scale++) {
            HostMemory.copy(scales + scale * stride * scaleBytes, toScales + scale * toStride * scaleBytes, scaleBytes);
        }
    }
}
