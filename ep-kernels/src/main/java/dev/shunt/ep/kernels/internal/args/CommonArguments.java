package dev.shunt.ep.kernels.internal.args;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.util.List;

/** What the arguments of every kernel begin with. The device half is in {@code ep/step.cuh}. */
public final class CommonArguments {
    public static final int SEND = 1;
    public static final int COMPLETE = 2;

    private static final StructLayout STRUCT = new StructLayout("shunt::ep::CommonArguments");

    // Written once.
    private static final int GUARD = STRUCT.struct("guard", WaitGuard.ARGUMENT);
    private static final int SIGNALS = STRUCT.struct("signals", Signals.ARGUMENT);
    private static final int OWN = STRUCT.int64("own");
    private static final int HALVES = STRUCT.int64("halves");
    private static final int HALF_BYTES = STRUCT.int64("halfBytes");
    private static final int WINDOW_TABLE = STRUCT.int64("windowTable");

    // Written by each call.
    public static final int HEADER = STRUCT.int64("header");
    public static final int OPERATION = STRUCT.int32("operation");
    public static final int PHASES = STRUCT.int32("phases");

    /** In the first launch of each half of a split call, what tells it from other calls. Otherwise 0. */
    public static final int SPLIT_TAG = STRUCT.int64("splitTag");

    public static final List<Fact> FACTS =
            List.of(new Fact("shunt::ep::kSend", SEND), new Fact("shunt::ep::kComplete", COMPLETE));

    private CommonArguments() {}

    /** A struct that has the common arguments, and so far nothing else. */
    public static StructLayout startOf(String type) {
        StructLayout arguments = new StructLayout(type);
        arguments.struct("common", STRUCT);
        return arguments;
    }

    /** Folds a value into a {@link #SPLIT_TAG}. */
    public static long mix(long tag, long value) {
        long product = (tag ^ value) * 0x9e37_79b9_7f4a_7c15L;
        return (product ^ (product >>> Integer.SIZE)) | 1;
    }

    public static void bind(ByteBuffer arguments, Binding binding) {
        binding.guard().writeArgument(arguments, GUARD);
        binding.signals().writeArgument(arguments, SIGNALS);
        arguments
                .putLong(OWN, binding.segment().half(binding.comm().rank(), 0))
                .putLong(HALVES, binding.segment().halvesTable())
                .putLong(HALF_BYTES, binding.segment().halfBytes(binding.comm().rank()))
                .putLong(WINDOW_TABLE, binding.comm().windows().address());
    }
}
