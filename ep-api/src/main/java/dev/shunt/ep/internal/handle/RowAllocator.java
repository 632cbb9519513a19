package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.SleepableMemory;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.Received;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.internal.Require;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.ScaleShapes;
import java.util.Arrays;
import java.util.function.BiFunction;
import java.util.stream.LongStream;

/** Makes the tensors on a handle's experts' side, with their rows in windows. Each call is collective. */
final class RowAllocator {
    private final AbstractHandle handle;
    private final CommunicatorImpl comm;
    private final SleepableMemory memory;

    RowAllocator(AbstractHandle handle, GroupState group) {
        this.handle = handle;
        comm = group.comm();
        memory = group.memory();
    }

    /** Tokens, any scales, and what {@code withTopK} allocates beside them. */
    Received received(long[] rows, ScaleLayout scaleLayout, BiFunction<Tensor, Cleanup, Received> withTopK) {
        Require.nonNull(scaleLayout, "scaleLayout");
        handle.checkOpen("allocateReceived");
        RowFormat format = handle.dispatchChecker.format();
        try (Cleanup onFailure = new Cleanup()) {
            Tensor tokens = onFailure.add(
                    comm.allocate(memory::add, format.outputType(), shapeOf(rows, format.outputLength())),
                    Tensor::close);
            Received received = comm.collectives().together("allocateReceived", () -> {
                Received plain = withTopK.apply(tokens, onFailure);
                if (!format.isScaled()) {
                    return plain;
                }
                Tensor scales = ScaleShapes.allocate(
                        comm.device(), scaleLayout, format.scaleType(), shapeOf(rows, format.scales()));
                return plain.withScales(onFailure.add(scales, Tensor::close), scaleLayout);
            });
            onFailure.transfer();
            return received;
        }
    }

    Tensor expertOutput(long... rows) {
        handle.checkOpen("allocateExpertOutput");
        return comm.allocate(memory::add, handle.geometry.dtype(), shapeOf(rows, handle.geometry.hidden()));
    }

    /** One that is in no window, and so not collective. */
    Tensor plain(Cleanup owner, DType dtype, long... shape) {
        return owner.add(comm.device().allocate(dtype, shape), Tensor::close);
    }

    private static long[] shapeOf(long[] rows, int length) {
        return LongStream.concat(Arrays.stream(rows), LongStream.of(length)).toArray();
    }
}
