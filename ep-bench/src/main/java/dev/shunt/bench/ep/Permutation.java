package dev.shunt.bench.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.host.HostReduce;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.quant.internal.FloatTypes;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.function.Consumer;

/** Copies or sums rows by a table that the host made. The device half is {@code bench/permute.cuh}. */
public final class Permutation {
    private static final int THREADS = 512;

    private static final StructLayout OPERAND = new StructLayout("shunt::bench::Operand");
    private static final int FROM = OPERAND.int64("from");
    private static final int TO = OPERAND.int64("to");
    private static final int WEIGHT = OPERAND.int32("weight");
    private static final int ENDS_PARTIAL = OPERAND.int32("endsPartial");

    private static final StructLayout STRUCT = new StructLayout("shunt::bench::PermuteArguments").pointsTo(OPERAND);
    private static final int OPERANDS = STRUCT.int64("operands");
    private static final int PER_ROW = STRUCT.int32("perRow");
    private static final int ROW_BYTES = STRUCT.int32("rowBytes");

    public static final KernelSource COPY =
            new KernelSource("bench/permute.cuh", "shunt::bench::permute<" + THREADS + ">", STRUCT.facts());

    private final Kernel kernel;
    private final int rows;

    /** A row's address, and that of the row that it goes to. {@code from} is 0 for no term. */
    record Operand(long from, long to, float weight, boolean endsPartial) {
        static Operand copy(long from, long to) {
            return new Operand(from, to, 1, true);
        }

        Operand reversed() {
            return copy(to, from);
        }
    }

    private Permutation(
            Backend device, KernelSpec spec, List<Operand> operands, int perRow, int rowBytes, Cleanup owner) {
        rows = operands.size() / perRow;
        ByteBuffer table =
                ByteBuffer.allocate(operands.size() * OPERAND.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        for (int index = 0; index < operands.size(); index++) {
            Operand operand = operands.get(index);
            int at = index * OPERAND.bytes();
            table.putLong(at + FROM, operand.from)
                    .putLong(at + TO, operand.to)
                    .putFloat(at + WEIGHT, operand.weight)
                    .putInt(at + ENDS_PARTIAL, operand.endsPartial ? 1 : 0);
        }
        long address = owner.add(device.allocateBytes(table.capacity()), Allocation::release)
                .address();
        device.write(address, table);
        kernel = device.load(List.of(spec)).get(0);
        kernel.arguments().putLong(OPERANDS, address).putInt(PER_ROW, perRow).putInt(ROW_BYTES, rowBytes);
    }

    /** Like {@link #sumOrder}, it loads a kernel, so no rank may be waiting. */
    static Permutation copying(Backend device, Geometry geometry, List<Operand> operands, Cleanup owner) {
        Consumer<ByteBuffer> hostKernel =
                unused -> operands.forEach(row -> HostMemory.copy(row.from, row.to, geometry.rowBytes()));
        KernelSpec spec = new KernelSpec(COPY, THREADS, false, STRUCT.bytes(), () -> hostKernel);
        return new Permutation(device, spec, operands, 1, geometry.rowBytes(), owner);
    }

    /** With K operands for each token. */
    static Permutation sumOrder(Backend device, Geometry geometry, List<Operand> operands, Cleanup owner) {
        HostReduce reduce = new HostReduce(geometry.plainRows(), geometry.topK(), false);
        KernelSpec spec = new KernelSpec(
                sumOf(geometry.config().dtype()),
                THREADS,
                false,
                STRUCT.bytes(),
                () -> unused -> sumOnHost(reduce, operands, geometry.topK()));
        return new Permutation(device, spec, operands, geometry.topK(), geometry.rowBytes(), owner);
    }

    public static KernelSource sumOf(DType dtype) {
        return new KernelSource(
                COPY.header(),
                "shunt::bench::unpermute<" + THREADS + ", " + FloatTypes.cppNameOf(dtype) + ">",
                STRUCT.facts());
    }

    void enqueue(Stream stream) {
        if (rows > 0) {
            kernel.launch(rows, stream);
        }
    }

    private static void sumOnHost(HostReduce reduce, List<Operand> operands, int perRow) {
        for (int index = 0; index < operands.size(); index++) {
            Operand term = operands.get(index);
            if (term.from != 0) {
                reduce.add(term.from, term.weight);
            }
            if (term.endsPartial) {
                reduce.endPartial();
            }
            if (index % perRow == perRow - 1) {
                reduce.sendSum(term.to);
            }
        }
    }
}
