package dev.shunt.ep.kernels.internal.args;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.StridedTensor;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** The tensors of one dispatch. A handle fills the same one for each call, so that none allocates. */
public final class DispatchTensors {
    private static final Tensor NONE = Tensor.wrap(0, DType.UINT8, 0);

    private Tensor input = NONE;
    private Tensor output = NONE;
    private @Nullable Quantized forwarded;
    private @Nullable Quantized received;

    /** Rows with no scales, until the next two say otherwise. */
    public void set(Tensor from, Tensor to) {
        input = from;
        output = to;
        forwarded = null;
        received = null;
    }

    public void setInputScales(Quantized tokens) {
        forwarded = tokens;
    }

    public void setOutputScales(Quantized rows) {
        received = rows;
    }

    public Tensor input() {
        return input;
    }

    public Tensor output() {
        return output;
    }

    public void writeTo(RowArguments tensors, ByteBuffer arguments) {
        tensors.set(arguments, input, output);
        tensors.setInputStride(arguments, (int) StridedTensor.strideBytesOf(input));
        if (forwarded != null) {
            tensors.inputScales().set(arguments, forwarded.scales(), forwarded.scaleLayout(), Integer.MAX_VALUE);
        }
        if (received != null) {
            int groupRows = output.dimensions() == 3 ? (int) output.size(1) : Integer.MAX_VALUE;
            tensors.outputScales().set(arguments, received.scales(), received.scaleLayout(), groupRows);
        }
    }

    /** The window offset of the input, if peers could read it as it is, and its scales too. */
    public long inputWindowOffset(WindowTable windows) {
        boolean whole = received == null || scalesWindowOffset(windows) != WindowTable.NO_WINDOW;
        return whole && input instanceof DenseTensor ? windows.windowOffsetOf(input) : WindowTable.NO_WINDOW;
    }

    /** That of the output. An empty one needs no window, which matters only if the handle may deliver. */
    public long outputWindowOffset(WindowTable windows, boolean mayDeliver) {
        long offset = windows.windowOffsetOf(output);
        return mayDeliver && output.bytes() == 0 && offset == WindowTable.NO_WINDOW ? 0 : offset;
    }

    /** The window offset of the input's scales, if it has any that peers could read. */
    public long scalesWindowOffset(WindowTable windows) {
        boolean inRows = forwarded != null && forwarded.scaleLayout() == ScaleLayout.ROW_MAJOR;
        return inRows ? windows.windowOffsetOf(requireNonNull(forwarded).scales()) : WindowTable.NO_WINDOW;
    }
}
