package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.KernelSource;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;

/** What a low-latency kernel is compiled for. The device half is in {@code ll/arguments.cuh}. */
public record LowLatencyShape(KernelShape base, boolean masks) {
    private static final int VECTOR_BYTES = 16;

    // Under every recipe, the scales of this many elements are one 32-bit word.
    private static final int SCALE_WORD_ELEMENTS = 128;

    static LowLatencyShape ofDispatch(Geometry geometry) {
        return of(geometry, geometry.dispatchRows());
    }

    static LowLatencyShape ofCombine(Geometry geometry) {
        return of(geometry, geometry.combineRows());
    }

    private static LowLatencyShape of(Geometry geometry, RowFormat rows) {
        return new LowLatencyShape(
                KernelShape.of(geometry, rows), geometry.config().masking());
    }

    /** Whether rows can announce themselves. With internode peers or masking, a signal must follow them anyway. */
    boolean marks() {
        RowFormat rows = base.rows();
        return !masks
                && !base.multiNode()
                && rows.codec() == null
                && rows.outputBytes() % (rows.quantizes() ? SCALE_WORD_ELEMENTS : VECTOR_BYTES) == 0;
    }

    public KernelSource dispatchSource() {
        return sourceOf("dispatch");
    }

    public KernelSource combineSource() {
        return sourceOf("combine");
    }

    private KernelSource sourceOf(String name) {
        String shape = "shunt::ll::Shape<" + base.cppName() + ", " + masks + ", " + marks() + ">";
        return base.sourceOf("ll", name, shape, Arguments.STRUCT, Arguments.FACTS);
    }
}
