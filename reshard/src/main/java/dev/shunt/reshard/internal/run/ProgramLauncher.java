package dev.shunt.reshard.internal.run;

import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.reshard.internal.program.Program;
import dev.shunt.reshard.internal.program.ProgramStructs;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.util.List;
import java.util.function.IntPredicate;

/** A program on its device. Running it allocates nothing. */
public final class ProgramLauncher {

    private final ReshardContext context;
    private final List<Program.Launch> launches;
    private final Kernel kernel;
    private final int blocks;
    private final Allocation scratch;
    private final long counters;
    private final int counterCount;

    /**
     * Loads the kernel, so it belongs inside a collective.
     *
     * @param number the same on every rank, and different for each plan
     */
    public ProgramLauncher(
            ReshardContext context, Program program, Allocation scratch, int blocks, int number, Cleanup owner) {
        this.context = context;
        this.scratch = scratch;
        this.blocks = blocks;
        launches = program.launches();
        Backend device = context.comm.device();
        kernel = device.load(List.of(new KernelSpec(
                        sourceOf(program.cellTypes(), program.tracks()),
                        ProgramStructs.WARP_GROUPS * ProgramStructs.WARP_GROUP_THREADS,
                        false,
                        ProgramStructs.ARGUMENTS.bytes(),
                        context::hostKernel)))
                .get(0);
        context.bind(kernel.arguments());
        counterCount = program.counters();
        long flagBytes = (long) context.comm.size() * Integer.BYTES;
        counters = counterCount == 0
                ? 0
                : owner.add(device.allocateBytes(counterBytes() + flagBytes), Allocation::release)
                        .address();
        kernel.arguments()
                .putLong(ProgramStructs.COUNTERS, counters)
                .putLong(ProgramStructs.WHOLE, counters + counterBytes());
        kernel.arguments().putInt(ProgramStructs.TAG, number & ((1 << ProgramStructs.TAG_BITS) - 1));
        program.upload(
                device,
                owner.add(device.allocateBytes(program.bytes()), Allocation::release)
                        .address(),
                kernel.arguments());
    }

    /** See {@link Program#cellTypes} and {@link Program#tracks}. */
    public static KernelSource sourceOf(int cellTypes, boolean tracks) {
        return new KernelSource(
                "reshard/run.cuh", "shunt::reshard::run<" + cellTypes + ", " + tracks + ">", ProgramStructs.facts());
    }

    /**
     * For a program of changes, before a run: zeroes its counters, and says which ranks need every element. It blocks.
     */
    public void begin(IntPredicate needsAll, Stream stream) {
        ByteBuffer state = ByteBuffer.allocate(counterBytes() + context.comm.size() * Integer.BYTES)
                .order(ByteOrder.LITTLE_ENDIAN);
        for (int peer = 0; peer < context.comm.size(); peer++) {
            state.putInt(counterBytes() + peer * Integer.BYTES, needsAll.test(peer) ? 1 : 0);
        }
        ((BackendStream) stream).upload(state, counters);
    }

    /** Likewise, after the run. */
    public LongBuffer counters(Stream stream) {
        ByteBuffer values = ByteBuffer.allocate(counterBytes());
        ((BackendStream) stream).download(counters, values);
        return values.clear().order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
    }

    private int counterBytes() {
        return counterCount * Long.BYTES;
    }

    /** Returns how many kernels, fills and exchanges it enqueued. */
    public int run(Stream stream) {
        int enqueued = 0;
        if (scratch.bytes() > 0) {
            ((BackendStream) stream).fill(scratch.address(), scratch.bytes(), (byte) 0);
            enqueued++;
        }
        for (int index = 0; index < launches.size(); index++) {
            Program.Launch launch = launches.get(index);
            if (launch.firstStep() < launch.endStep()) {
                kernel.arguments()
                        .putInt(ProgramStructs.FIRST_STEP, launch.firstStep())
                        .putInt(ProgramStructs.END_STEP, launch.endStep());
                kernel.launch(blocks, stream);
                enqueued++;
            }
            ExchangeBuffers buffers = launch.buffers();
            if (buffers != null) {
                context.exchange().enqueue(buffers, 0, Long.MAX_VALUE, stream);
                enqueued++;
            }
        }
        return enqueued;
    }
}
