package dev.shunt.reshard.internal.plan;

import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What the planner knows of the ranks.
 *
 * @param nodeOfRank numbered from 0
 * @param oneGpu whether they all share one, so that each has only a few of its SMs
 * @param direct whether a rank may touch an intranode peer's windows
 */
public record Cluster(List<Integer> nodeOfRank, boolean oneGpu, boolean direct) {
    public int ranks() {
        return nodeOfRank.size();
    }

    public boolean shareANode(int rank, int peer) {
        return nodeOfRank.get(rank).equals(nodeOfRank.get(peer));
    }

    /** What is quantized or cast is converted at its source, so that the narrower type crosses the link. */
    BoxTransfer.Way wayOf(View from, View to, @Nullable TargetQuantization quantization) {
        View scales = quantization == null ? to : quantization.scales();
        if (scales == null) {
            return BoxTransfer.Way.STAGED;
        }
        boolean reaches = direct && shareANode(from.rank(), to.rank());
        if (from.rank() == to.rank() || (reaches && to.isInWindow() && scales.isInWindow())) {
            return BoxTransfer.Way.PUSHED;
        }
        return reaches && canBePulled(from, to, quantization) ? BoxTransfer.Way.PULLED : BoxTransfer.Way.STAGED;
    }

    static boolean canBePulled(View from, View to, @Nullable TargetQuantization quantization) {
        return quantization == null && from.isInWindow() && from.dtype() == to.dtype();
    }
}
