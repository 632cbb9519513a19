package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.WindowTable;
import dev.shunt.comm.internal.far.Ring;
import dev.shunt.device.DType;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.ep.config.Layout;
import java.util.ArrayList;
import java.util.List;

/** What an EP kernel is compiled for. The device half is {@code ep/shape.cuh}. */
public record KernelShape(DType dtype, int hidden, int topK, Layout layout, boolean anyFar) {
    static final int THREADS = 512;
    static final int BLOCKS_PER_SM = 2;

    static KernelShape of(Geometry geometry, boolean anyFar) {
        return new KernelShape(
                geometry.config().dtype(), geometry.config().hidden(), geometry.topK(), geometry.layout(), anyFar);
    }

    public KernelSource sourceOf(Operation operation) {
        String element =
                switch (dtype) {
                    case BF16 -> "Bf16";
                    case FP16 -> "Fp16";
                    case FP32 -> "Fp32";
                    default -> throw new IllegalArgumentException(dtype + " is not a type of tokens");
                };
        String arrangement = layout == Layout.EXPERT_MAJOR ? "kExpertMajor" : "kRankMajor";
        String shape = "shunt::ep::Shape<shunt::" + element + ", " + hidden + ", " + topK + ", shunt::ep::Layout::"
                + arrangement + ", " + anyFar + ">";

        List<Fact> facts = new ArrayList<>(Arguments.STRUCT.facts());
        facts.addAll(Arguments.FACTS);
        facts.addAll(Route.FACTS);
        facts.addAll(Ring.FACTS);
        facts.addAll(WindowTable.FACTS);
        facts.add(new Fact("shunt::kThreads", THREADS));
        facts.add(new Fact("shunt::kBlocksPerSm", BLOCKS_PER_SM));
        facts.add(new Fact("shunt::ep::kMaxRanks", Limit.RANKS.most()));
        facts.add(new Fact("shunt::ll::kMaxBuckets", Limit.BUCKETS.most()));
        return new KernelSource("ll/" + operation + ".cuh", "shunt::ll::" + operation + "<" + shape + ">", facts);
    }
}
