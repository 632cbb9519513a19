package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.util.List;

/** Launches {@code quant/convert.cuh}, or does the same on the host. */
public final class ConvertKernel {
    private static final StructLayout STRUCT = new StructLayout("shunt::quant::ConvertArguments");
    private static final int FROM = STRUCT.int64("from");
    private static final int TO = STRUCT.int64("to");
    private static final int COUNT = STRUCT.int64("count");
    private static final int MOST_BLOCKS = 1 << 20;
    private static final int RUN = 2048;

    private final DType from;
    private final DType to;
    private final TensorChecker check;
    private final Kernel kernel;

    /** What a GPU converts with. */
    public enum Instructions {
        BEST,
        /** As the oldest GPUs must, so that a newer one can test it. */
        SOFTWARE
    }

    public ConvertKernel(Backend device, DType from, DType to, Instructions instructions) {
        this.from = from;
        this.to = to;
        check = new TensorChecker(device, "convert");
        KernelSource source = sourceOf(from, to, instructions);
        float[] values = new float[RUN];
        kernel = device.load(List.of(new KernelSpec(
                        source,
                        MatrixKernels.THREADS,
                        false,
                        STRUCT.bytes(),
                        () -> arguments -> runOnHost(arguments, values))))
                .get(0);
    }

    public static KernelSource sourceOf(DType from, DType to, Instructions instructions) {
        String types = FloatTypes.cppNameOf(from) + ", " + FloatTypes.cppNameOf(to);
        if (instructions == Instructions.SOFTWARE) {
            types = types.replaceAll("E[245]m[123]", "Soft$0");
        }
        return new KernelSource("quant/convert.cuh", "shunt::quant::convert<" + types + ">", STRUCT.facts());
    }

    public void convert(Tensor source, Tensor target, Stream stream) {
        try {
            check.stream(stream);
            check.tensor("the source", source, from);
            check.tensor("the target", target, to);
            check.disjoint("the source and the target", source, target);
            long count = countOf(source);
            if (count != countOf(target)) {
                throw check.refusal("needs as many numbers on both sides, but got " + source + " and " + target);
            }
            if (count > 0) {
                kernel.arguments()
                        .putLong(FROM, source.address())
                        .putLong(TO, target.address())
                        .putLong(COUNT, count);
                kernel.launch((int) Math.min(Sizes.ceilDiv(count, MatrixKernels.THREADS * 8L), MOST_BLOCKS), stream);
            }
        } finally {
            Lifetime.endCall();
        }
    }

    private static long countOf(Tensor tensor) {
        return tensor.bytes() * Byte.SIZE / FloatTypes.bitsOf(tensor.dtype());
    }

    private void runOnHost(ByteBuffer arguments, float[] values) {
        for (long done = 0; done < arguments.getLong(COUNT); done += RUN) {
            int count = (int) Math.min(RUN, arguments.getLong(COUNT) - done);
            FloatTypes.load(from, arguments.getLong(FROM) + done * FloatTypes.bitsOf(from) / Byte.SIZE, values, count);
            FloatTypes.store(to, values, count, arguments.getLong(TO) + done * FloatTypes.bitsOf(to) / Byte.SIZE);
        }
    }
}
