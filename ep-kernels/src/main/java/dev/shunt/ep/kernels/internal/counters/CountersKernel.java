package dev.shunt.ep.kernels.internal.counters;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.KeptRoutes;
import dev.shunt.ep.kernels.internal.host.HostStep;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.nio.ByteBuffer;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;

/** Launches {@code ep/counters.cuh} for one handle. */
public final class CountersKernel {
    private static final StructLayout STRUCT = CommonArguments.startOf("shunt::ep::CountersArguments");
    private static final int ROUTES = STRUCT.struct("routes", KeptRoutes.STRUCT);
    private static final int COUNTERS = STRUCT.int64("counters");
    private static final int SHOWN = STRUCT.int64("shown");
    private static final int OF_GROUP = STRUCT.int64("ofGroup");
    private static final int OF_HANDLE = STRUCT.int64("ofHandle");
    private static final int FIRST_SLOTS = STRUCT.int64("firstSlots");
    private static final int EXPERT_OF_SLOT = STRUCT.int64("expertOfSlot");
    private static final int COUNTER_WORDS = STRUCT.int32("counterWords");
    private static final int BATCH = STRUCT.int32("batch");
    private static final int WIRE_BYTES = STRUCT.int32("wireBytes");
    private static final int COUNTS_ROWS = STRUCT.int32("countsRows");

    private final Map<Operation, Integer> wireBytes = new EnumMap<>(Operation.class);
    private final Kernel kernel;

    /** Loads the kernel, so it belongs inside a collective. */
    public CountersKernel(Binding binding, KeptRoutes routes, CounterBuffer counterBuffer) {
        Geometry geometry = binding.geometry();
        List.of(Operation.values())
                .forEach(operation ->
                        wireBytes.put(operation, geometry.rowsOf(operation).wireBytes()));
        KernelSpec spec = KernelShape.specOf(
                binding,
                sourceOf(geometry.config().masking()),
                STRUCT,
                () -> new HostCounters(binding, routes, counterBuffer));
        kernel = binding.comm().device().load(List.of(spec)).get(0);
        CommonArguments.bind(kernel.arguments(), binding);
        routes.writeTo(kernel.arguments(), ROUTES);
        kernel.arguments()
                .putLong(COUNTERS, counterBuffer.address)
                .putLong(SHOWN, counterBuffer.shown)
                .putLong(OF_GROUP, counterBuffer.address + counterBuffer.bytesOffset)
                .putLong(OF_HANDLE, binding.placement().counters())
                .putLong(FIRST_SLOTS, binding.placement().firstSlots())
                .putLong(EXPERT_OF_SLOT, binding.placement().expertOfSlot())
                .putInt(COUNTER_WORDS, counterBuffer.totalBytes / Long.BYTES);
    }

    public static KernelSource sourceOf(boolean masks) {
        return new KernelSource("ep/counters.cuh", "shunt::ep::updateCounters<" + masks + ">", STRUCT.facts());
    }

    /** Follows the last launch of an operation that moved rows. */
    public void enqueue(Operation operation, int batch, Stream stream) {
        kernel.arguments()
                .putInt(BATCH, batch)
                .putInt(WIRE_BYTES, requireNonNull(wireBytes.get(operation)))
                .putInt(COUNTS_ROWS, operation == Operation.DISPATCH ? 1 : 0);
        kernel.launch(1, stream);
    }

    private static final class HostCounters extends HostStep {
        private final KeptRoutes routes;
        private final CounterBuffer counterBuffer;

        HostCounters(Binding binding, KeptRoutes routes, CounterBuffer counterBuffer) {
            super(binding, binding.geometry().plainRows());
            this.routes = routes;
            this.counterBuffer = counterBuffer;
        }

        @Override
        protected void run(ByteBuffer arguments) {
            int entries = binding.guard().hasFailed() || routes.areVoid() ? 0 : arguments.getInt(BATCH) * topK;
            for (int entry = 0; entry < entries; entry++) {
                int route = routes.at(entry);
                if (route == Route.NONE || isAbsent(Route.rank(route))) {
                    continue;
                }
                int slot = HostMemory.getInt(entry(binding.placement().firstSlots(), Route.rank(route)))
                        + Route.localExpert(route);
                add(
                        geometry.ranks()
                                + HostMemory.getInt(entry(binding.placement().expertOfSlot(), slot)),
                        arguments.getInt(COUNTS_ROWS));
                if (Route.leads(route) && Route.rank(route) != rank) {
                    add(Route.rank(route), arguments.getInt(WIRE_BYTES));
                }
            }
            for (long offset = 0; offset < counterBuffer.totalBytes; offset += Long.BYTES) {
                HostMemory.storeRelease(
                        counterBuffer.shown + offset, HostMemory.getLong(counterBuffer.address + offset));
            }
        }

        private void add(int counter, int amount) {
            addAt(counterBuffer.address + counterBuffer.bytesOffset + (long) counter * Long.BYTES, amount);
            addAt(binding.placement().counters() + (long) counter * Long.BYTES, amount);
        }

        private static void addAt(long address, int amount) {
            HostMemory.putLong(address, HostMemory.getLong(address) + amount);
        }
    }
}
