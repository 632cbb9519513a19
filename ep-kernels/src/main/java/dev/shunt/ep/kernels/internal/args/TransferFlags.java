package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.internal.KernelSource.Fact;
import java.util.List;

/**
 * A note's word on how its rank's rows reach near peers: the place of a tensor that they may read, or these bits. The
 * device half is in {@code ep/step.cuh}.
 */
public final class TransferFlags {
    public static final long STAGED = 1L << 63;

    /** Into each peer's mirror, instead of the outbox. */
    public static final long PUSHED = 1L << 62;

    /** Straight into the output of each peer that offers one. */
    public static final long DIRECT = 1L << 61;

    public static final List<Fact> FACTS = List.of(
            new Fact("(shunt::ep::kStaged >> 1)", STAGED >>> 1),
            new Fact("shunt::ep::kPushed", PUSHED),
            new Fact("shunt::ep::kDirect", DIRECT));

    private TransferFlags() {}

    public static boolean isLent(long note) {
        return (note & STAGED) == 0;
    }

    public static boolean isPushed(long note) {
        return (note & PUSHED) != 0;
    }

    public static boolean isDirect(long note) {
        return (note & DIRECT) != 0;
    }
}
