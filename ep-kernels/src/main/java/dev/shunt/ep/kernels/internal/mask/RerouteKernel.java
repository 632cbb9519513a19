package dev.shunt.ep.kernels.internal.mask;

import dev.shunt.comm.internal.signal.HostSignals;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import dev.shunt.ep.kernels.internal.placement.ReplicaChoice;
import dev.shunt.ep.kernels.internal.placement.Route;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** Launches {@code ep/reroute.cuh} for one handle. */
public final class RerouteKernel {
    private static final StructLayout STRUCT =
            CommonArguments.startOf("shunt::ep::RerouteArguments").pointsTo(RankMask.STRUCT);
    private static final int MASK = STRUCT.int64("mask");
    private static final int CHOICES = STRUCT.int64("choices");
    private static final int PREFERRED = STRUCT.int64("preferred");
    private static final int FIRST_REPLICAS = STRUCT.int64("firstReplicas");
    private static final int REPLICAS = STRUCT.int64("replicas");
    private static final int AVOIDED = STRUCT.int64("avoided");
    private static final int EXPERTS = STRUCT.int32("experts");
    private static final int WAYS = STRUCT.int32("ways");

    public static final KernelSource SOURCE =
            new KernelSource("ep/reroute.cuh", "shunt::ep::reroute<shunt::kThreads>", STRUCT.facts());

    private final Kernel kernel;

    /** Loads the kernel, so it belongs inside a collective. */
    public RerouteKernel(Binding binding, RankMask mask) {
        PlacementTables tables = binding.placement();
        KernelSpec spec = KernelShape.specOf(binding, SOURCE, STRUCT, () -> new HostReroute(binding, mask));
        kernel = binding.comm().device().load(List.of(spec)).get(0);
        CommonArguments.bind(kernel.arguments(), binding);
        kernel.arguments()
                .putLong(MASK, mask.address())
                .putLong(CHOICES, tables.choices())
                .putLong(PREFERRED, tables.preferred())
                .putLong(FIRST_REPLICAS, tables.firstReplicas())
                .putLong(REPLICAS, tables.replicas())
                .putLong(AVOIDED, tables.avoided())
                .putInt(EXPERTS, tables.experts())
                .putInt(WAYS, tables.ways());
    }

    /** Comes before the kernel that reads new ids. */
    public void enqueue(Stream stream) {
        kernel.launch(1, stream);
    }

    private static final class HostReroute implements Consumer<ByteBuffer> {
        private final Binding binding;
        private final RankMask mask;
        private final PlacementTables tables;
        private final HostSignals lane;

        HostReroute(Binding binding, RankMask mask) {
            this.binding = binding;
            this.mask = mask;
            tables = binding.placement();
            lane = new HostSignals(binding.signals());
        }

        @Override
        public void accept(ByteBuffer arguments) {
            int rank = binding.comm().rank();
            boolean changed = false;
            for (int peer = 0; peer < binding.comm().size(); peer++) {
                boolean avoids = peer != rank
                        && (lane.isAbsent(peer)
                                || mask.stateOf(peer) != RankMask.ACTIVE
                                || binding.guard().isGone(peer));
                changed |= avoids != isAvoided(peer);
                HostMemory.putInt(at(tables.avoided(), peer), avoids ? 1 : 0);
            }
            for (int index = 0; changed && index < tables.ways() * tables.experts(); index++) {
                int route = HostMemory.getInt(at(tables.preferred(), index));
                if (route != Route.NONE && isAvoided(Route.rank(route))) {
                    route = ReplicaChoice.standIn(
                            replicasOf(index % tables.experts()), this::isAvoided, rank + index / tables.experts());
                }
                HostMemory.putInt(at(tables.choices(), index), route);
            }
        }

        private int[] replicasOf(int expert) {
            return IntStream.range(
                            HostMemory.getInt(at(tables.firstReplicas(), expert)),
                            HostMemory.getInt(at(tables.firstReplicas(), expert + 1)))
                    .map(index -> HostMemory.getInt(at(tables.replicas(), index)))
                    .toArray();
        }

        private boolean isAvoided(int peer) {
            return HostMemory.getInt(at(tables.avoided(), peer)) != 0;
        }

        private static long at(long table, int index) {
            return table + (long) index * Integer.BYTES;
        }
    }
}
