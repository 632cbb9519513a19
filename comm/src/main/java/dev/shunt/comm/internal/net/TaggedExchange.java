package dev.shunt.comm.internal.net;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import java.util.List;

/** A lane's exchanges, each between the two launches of {@code comm/exchange_tags.cuh}. */
public final class TaggedExchange {
    private static final int THREADS = 256;

    private static final StructLayout STRUCT = new StructLayout("shunt::ExchangeTagArguments");
    private static final int GUARD = STRUCT.struct("guard", WaitGuard.ARGUMENT);
    private static final int EPOCH = STRUCT.int64("epoch");
    private static final int EXCHANGE_TAGS = STRUCT.int64("exchangeTags");
    private static final int RANKS = STRUCT.int32("ranks");
    private static final int OPERATION = STRUCT.int32("operation");
    private static final int CHECKS = STRUCT.int32("checks");

    public static final KernelSource SOURCE =
            new KernelSource("comm/exchange_tags.cuh", "shunt::exchangeTag<" + THREADS + ">", STRUCT.facts());

    private final Exchange exchange;
    private final long exchangeTags;
    private final Kernel kernel;

    /** Loads the kernel, so it belongs inside a collective. {@code epoch} is the address of the lane's. */
    public TaggedExchange(Exchange exchange, Backend device, WaitGuard guard, long epoch, Cleanup owner) {
        this.exchange = exchange;
        exchangeTags = owner.add(device.allocateBytes((1L + guard.ranks()) * Long.BYTES), Allocation::release)
                .address();
        KernelSpec spec = new KernelSpec(SOURCE, THREADS, false, STRUCT.bytes(), () -> {
            throw new IllegalStateException("the host has no two-sided transport");
        });
        kernel = device.load(List.of(spec)).get(0);
        guard.writeArgument(kernel.arguments(), GUARD);
        kernel.arguments()
                .putLong(EPOCH, epoch)
                .putLong(EXCHANGE_TAGS, exchangeTags)
                .putInt(RANKS, guard.ranks());
    }

    /**
     * See {@link Exchange}. It also fails the guard if a peer that sends here has failed, or is in another operation.
     */
    public void enqueue(ExchangeBuffers buffers, long offset, long bytes, int operation, Stream stream) {
        kernel.arguments().putInt(OPERATION, operation).putInt(CHECKS, 0);
        kernel.launch(1, stream);
        exchange.enqueue(buffers, offset, bytes, exchangeTags, stream);
        kernel.arguments().putInt(CHECKS, 1);
        kernel.launch(1, stream);
    }
}
