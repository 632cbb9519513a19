package dev.shunt.ep.internal.handle;

import dev.shunt.device.Tensor;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.Layout;
import java.util.List;

/** The one implementation of {@link RowCounts}. */
public record PlanCounts(Layout layout, List<Tensor> tensors) implements RowCounts {
    @Override
    public Tensor total() {
        return tensors.get(0);
    }

    @Override
    public Tensor expertCounts() {
        return tensors.get(1);
    }

    @Override
    public Tensor paddedCounts() {
        return grouped("paddedCounts", 2);
    }

    @Override
    public Tensor offsets() {
        return grouped("offsets", 3);
    }

    @Override
    public Tensor expertPrefixSums() {
        return tensors.get(4);
    }

    @Override
    public Tensor rankPrefixSums() {
        return tensors.get(5);
    }

    private Tensor grouped(String name, int index) {
        if (layout != Layout.EXPERT_MAJOR) {
            throw new IllegalStateException("the " + layout + " layout has no " + name + "; its rows are not grouped");
        }
        return tensors.get(index);
    }
}
