package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.internal.KernelSource.Fact;
import java.util.List;

/**
 * A header's word on how its rank's rows reach intranode peers: the window offset of a tensor that they may read, or
 * these bits. The device half is in {@code ep/step.cuh}.
 */
public final class TransferFlags {
    public static final long STAGED = 1L << 63;

    /** Into each peer's receive buffer, instead of the send buffer. */
    public static final long PUSHED = 1L << 62;

    /** Straight into the output of each peer that offers one. */
    public static final long DIRECT = 1L << 61;

    public static final List<Fact> FACTS = List.of(
            new Fact("(shunt::ep::kStaged >> 1)", STAGED >>> 1),
            new Fact("shunt::ep::kPushed", PUSHED),
            new Fact("shunt::ep::kDirect", DIRECT));

    private TransferFlags() {}

    public static boolean isZeroCopy(long header) {
        return (header & STAGED) == 0;
    }

    public static boolean isPushed(long header) {
        return (header & PUSHED) != 0;
    }

    public static boolean isDirect(long header) {
        return (header & DIRECT) != 0;
    }
}
