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
import java.util.List;

/** A program on its device. Running it allocates nothing. */
public final class ProgramLauncher {

    private final ReshardContext context;
    private final List<Program.Launch> launches;
    private final Kernel kernel;
    private final int blocks;
    private final Allocation scratch;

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
                        sourceOf(program.cellTypes()),
                        ProgramStructs.WARP_GROUPS * ProgramStructs.WARP_GROUP_THREADS,
                        false,
                        ProgramStructs.ARGUMENTS.bytes(),
                        context::hostKernel)))
                .get(0);
        context.bind(kernel.arguments());
        kernel.arguments().putInt(ProgramStructs.TAG, number & ((1 << ProgramStructs.TAG_BITS) - 1));
        program.upload(
                device,
                owner.add(device.allocateBytes(program.bytes()), Allocation::release)
                        .address(),
                kernel.arguments());
    }

    /** See {@link Program#cellTypes}. */
    public static KernelSource sourceOf(int cellTypes) {
        return new KernelSource("reshard/run.cuh", "shunt::reshard::run<" + cellTypes + ">", ProgramStructs.facts());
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
