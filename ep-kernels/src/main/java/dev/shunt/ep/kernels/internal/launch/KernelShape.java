package dev.shunt.ep.kernels.internal.launch;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.DType;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** What an EP kernel is compiled for. The device half is {@code ep/shape.cuh}. */
public record KernelShape(RowFormat rows, int topK, boolean expertMajor, boolean multiNode) {
    static final int BLOCKS_PER_SM = 2;

    private static final int THREADS = 512;

    public static KernelShape of(Geometry geometry, RowFormat rows) {
        return new KernelShape(rows, geometry.topK(), geometry.isExpertMajor(), geometry.nodes() > 1);
    }

    /** The most words that {@code ep/histogram.cuh} has for the bitmap of each of this many buckets. */
    public static int histogramWordsFor(int buckets) {
        return (int) (2 * Limit.BUCKETS.most() / buckets - 1);
    }

    public static KernelSpec specOf(
            Binding binding, KernelSource source, StructLayout arguments, Supplier<Consumer<ByteBuffer>> hostKernel) {
        return new KernelSpec(source, THREADS, true, arguments.bytes(), () -> binding.guard()
                .hostKernelLock()
                .around(hostKernel.get()));
    }

    /** For a kernel that never touches a row, so that all types and hidden sizes share its binary. */
    public KernelShape withoutRows() {
        return new KernelShape(RowFormat.plain(DType.FP32, 1), topK, expertMajor, multiNode);
    }

    public String cppName() {
        return "shunt::ep::Shape<" + rows.cppName() + ", " + topK + ", shunt::ep::Layout::"
                + (expertMajor ? "kExpertMajor" : "kRankMajor") + ", " + multiNode + ">";
    }

    /** For a combine that may have addends, an FP32 output or given weights. */
    public static String extended(String shape) {
        return "shunt::ep::Extended<" + shape + ">";
    }

    /** For high throughput with masking. */
    public static String masked(String shape) {
        return "shunt::ep::Masked<" + shape + ">";
    }

    /** The kernel {@code shunt::FOLDER::NAME}, which is in {@code FOLDER/NAME.cuh}, for a C++ type of this shape. */
    public KernelSource sourceOf(
            String folder, String name, String shape, StructLayout arguments, List<Fact> ownFacts) {
        List<Fact> facts = new ArrayList<>(arguments.facts());
        List.of(
                        ownFacts,
                        CommonArguments.FACTS,
                        TransferFlags.FACTS,
                        Route.FACTS,
                        RowArguments.FACTS,
                        Ring.FACTS,
                        SignalLayout.FACTS,
                        WindowTable.FACTS)
                .forEach(facts::addAll);
        facts.add(new Fact(rows.cppName() + "::kWireBytes", rows.wireBytes()));
        facts.add(new Fact("shunt::ep::kStagedBytes<" + rows.cppName() + ">", rows.stagedBytes()));
        facts.add(new Fact("shunt::kThreads", THREADS));
        facts.add(new Fact("shunt::kBlocksPerSm", BLOCKS_PER_SM));
        facts.add(new Fact("shunt::ep::kMaxRanks", Limit.RANKS.most()));
        facts.add(new Fact("shunt::ep::kMaxBuckets", Limit.BUCKETS.most()));
        return new KernelSource(
                folder + "/" + name + ".cuh", "shunt::" + folder + "::" + name + "<" + shape + ">", facts);
    }
}
