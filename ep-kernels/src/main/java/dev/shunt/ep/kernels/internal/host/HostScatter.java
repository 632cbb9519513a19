package dev.shunt.ep.kernels.internal.host;

import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.HostQuantize;
import dev.shunt.quant.internal.Matrices;
import dev.shunt.quant.internal.ScaleShapes;
import java.nio.ByteBuffer;
import java.util.function.Consumer;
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
    private final @Nullable Consumer<Matrices> quantizer;
    private final Matrices oneRow = new Matrices();
    private final RowScales from = new RowScales();
    private final RowScales to = new RowScales();
    private ByteBuffer arguments = ByteBuffer.allocate(0);
    private long row;

    /** Where a row's scales are. */
    private final class RowScales {
        long first;
        long stride;
        int tiling;

        RowScales set(long address, long columnStride, int kind) {
            first = address;
            stride = columnStride;
            tiling = kind;
            return this;
        }

        RowScales endToEnd(long address) {
            return set(address, 1, ScaleShapes.UNTILED);
        }

        RowScales in(RowArguments.Scales tensor, int index) {
            return format.isScaled()
                    ? set(
                            tensor.firstOf(arguments, index, scaleBytes),
                            tensor.columnStride(arguments),
                            tensor.tiling(arguments))
                    : endToEnd(0);
        }

        long at(int scale) {
            return first + ScaleShapes.columnOffset(tiling, scale, stride) * scaleBytes;
        }

        /** A tiled layout has zeros up to the end of the last word. */
        void clearFrom(int scale) {
            long end = Sizes.roundUp(format.scales(), tiling == ScaleShapes.UNTILED ? 1 : ScaleShapes.PER_WORD);
            for (int next = scale; next < end; next++) {
                HostMemory.clear(at(next), scaleBytes);
            }
        }
    }

    public HostScatter(RowFormat format, RowArguments tensors) {
        this.format = format;
        this.tensors = tensors;
        scaleBytes = format.scaleType().bytes();
        BlockFormat blocks = format.blocks();
        quantizer = blocks == null ? null : HostQuantize.of(format.inputType(), blocks);
    }

    /** Opens an operation. */
    public void begin(ByteBuffer ofKernel) {
        arguments = ofKernel;
    }

    public void fromToken(int token) {
        row = tensors.token(arguments, token);
        if (format.forwards()) {
            from.in(tensors.inputScales(), token);
        } else {
            from.endToEnd(UNQUANTIZED);
        }
    }

    /** A token read zero-copy from a peer, which is dense and whose scales are row-major. */
    public void fromPeerInput(long rows, long theirScales, int token) {
        row = rows + (long) token * format.inputBytes();
        from.endToEnd(theirScales + (long) token * format.scaleBytes());
    }

    public void fromWire(long address) {
        row = address;
        from.endToEnd(address + format.scalesOffset());
    }

    public void toWire(long address) {
        copyTo(address, to.endToEnd(address + format.scalesOffset()));
    }

    /** To a row of a peer's output, with any scales on the wire at {@code wireRow}. */
    public void toPeer(long output, int slot, long wireRow) {
        copyTo(output + (long) slot * format.outputBytes(), to.endToEnd(wireRow + format.scalesOffset()));
    }

    /** Only the scales of a row on the wire, whose payload is in place already. */
    public void scalesToSlot(int slot) {
        copyScales(to.in(tensors.outputScales(), slot));
    }

    /** To a row of this rank's output. */
    public void toSlot(int slot) {
        copyTo(rowOf(slot), to.in(tensors.outputScales(), slot));
    }

    /** Fills such a row with zeros. */
    public void clear(int slot) {
        HostMemory.clear(rowOf(slot), format.outputBytes());
        to.in(tensors.outputScales(), slot).clearFrom(0);
    }

    private long rowOf(int slot) {
        return tensors.output(arguments) + (long) slot * format.outputBytes();
    }

    private void copyTo(long toRow, RowScales scales) {
        if (quantizer == null || from.first != UNQUANTIZED) {
            HostMemory.copy(row, toRow, format.outputBytes());
            copyScales(scales);
            return;
        }
        quantizer.accept(oneRow.at(row, toRow, scales.first)
                .shape(1, 1, format.length())
                .strides(0, 0, scales.stride)
                .tiling(scales.tiling));
        scales.clearFrom(format.scales());
        row = toRow;
        from.set(scales.first, scales.stride, scales.tiling);
    }

    private void copyScales(RowScales scales) {
        if (!format.isScaled() || scales.first == from.first) {
            return;
        }
        if (from.stride == 1 && scales.stride == 1) {
            HostMemory.copy(from.first, scales.first, format.scaleBytes());
            return;
        }
        for (int scale = 0; scale < format.scales(); scale++) {
            HostMemory.copy(from.at(scale), scales.at(scale), scaleBytes);
        }
        scales.clearFrom(format.scales());
    }
}
