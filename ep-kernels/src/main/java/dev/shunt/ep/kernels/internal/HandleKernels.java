package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.ep.kernels.internal.counters.CountersKernel;
import dev.shunt.ep.kernels.internal.ht.KernelSet;
import dev.shunt.ep.kernels.internal.ht.StepBarrier;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.mask.RerouteKernel;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.util.ArrayList;
import java.util.List;

/** Lists a handle's kernels, so that they can be compiled before it exists. */
public final class HandleKernels {
    private HandleKernels() {}

    /** With those of the counters and of NCCL's exchanges, which variables may turn on. */
    public static List<KernelSource> sourcesOf(Geometry geometry) {
        List<KernelSource> sources = new ArrayList<>(
                geometry.isHighThroughput() ? KernelSet.sourcesOf(geometry) : LowLatency.sourcesOf(geometry));
        sources.add(CountersKernel.sourceOf(geometry.config().masking()));
        if (geometry.reroutes()) {
            sources.add(RerouteKernel.SOURCE);
        }
        if (geometry.isHighThroughput() && geometry.config().masking()) {
            sources.add(StepBarrier.sourceOf(geometry.nodes() > 1));
        }
        if (geometry.nodes() > 1) {
            sources.add(TaggedExchange.SOURCE);
        }
        return sources;
    }
}
