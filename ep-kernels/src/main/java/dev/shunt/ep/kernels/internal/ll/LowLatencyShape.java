package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.signal.MarkedWords;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.util.ArrayList;
import java.util.List;

/** What a low-latency kernel is compiled for. The device half is in {@code ll/arguments.cuh}. */
public record LowLatencyShape(KernelShape base, boolean masks, boolean allSend, boolean replicas) {
    private static final int VECTOR_BYTES = 16;

    // Under every recipe, this many elements are whole vectors of payload, and whole blocks.
    private static final int QUANTIZED_MULTIPLE = 128;

    static LowLatencyShape ofDispatch(Geometry geometry) {
        return of(geometry, geometry.dispatchRows());
    }

    static LowLatencyShape ofCombine(Geometry geometry) {
        return of(geometry, geometry.combineRows());
    }

    private static LowLatencyShape of(Geometry geometry, RowFormat rows) {
        return new LowLatencyShape(
                KernelShape.of(geometry, rows),
                geometry.config().masking(),
                geometry.config().senders().isEmpty(),
                geometry.hasSpareSlots());
    }

    /** Whether rows can announce themselves. With internode peers or masking, a signal must follow them anyway. */
    boolean marks() {
        RowFormat rows = base.rows();
        return !masks
                && !base.multiNode()
                && rows.codec() == null
                && base.topK() <= Integer.SIZE
                && (rows.quantizes() ? rows.length() % QUANTIZED_MULTIPLE : rows.outputBytes() % VECTOR_BYTES) == 0;
    }

    public KernelSource dispatchSource() {
        return sourceOf("dispatch", replicas ? "shunt::ll::Replicated<" + cppName() + ">" : cppName());
    }

    public KernelSource combineSource(boolean extended) {
        return sourceOf("combine", extended ? KernelShape.extended(cppName()) : cppName());
    }

    public KernelSource weightsSource() {
        LowLatencyShape withoutRows = new LowLatencyShape(base.withoutRows(), masks, true, false);
        return withoutRows.sourceOf("weights", withoutRows.cppName());
    }

    private String cppName() {
        return "shunt::ll::Shape<" + base.cppName() + ", " + masks + ", " + marks() + ", " + allSend + ">";
    }

    private KernelSource sourceOf(String name, String shape) {
        List<Fact> facts = new ArrayList<>(Arguments.FACTS);
        facts.addAll(marks() ? MarkedWords.FACTS : List.of());
        return base.sourceOf("ll", name, shape, Arguments.STRUCT, facts);
    }
}
