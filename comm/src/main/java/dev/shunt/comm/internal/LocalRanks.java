package dev.shunt.comm.internal;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.bootstrap.ThreadBootstrap;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;

/** Makes the ranks that are threads of this process. */
public final class LocalRanks {
    private LocalRanks() {}

    public static List<Communicator> create(int ranks, List<Device> devices, CommOptions options) {
        if (ranks < 1 || ranks > Topology.MAX_RANKS || devices.isEmpty()) {
            throw new IllegalArgumentException("a communicator needs 1 to " + Topology.MAX_RANKS
                    + " ranks and at least one device, but got " + ranks + " and " + devices.size());
        }
        int used = Math.min(ranks, devices.size());
        List<Backend> backends = IntStream.range(0, ranks)
                .mapToObj(rank -> Backend.of(devices.get(rank * used / ranks)))
                .toList();
        List<PeerInfo> members = IntStream.range(0, ranks)
                .mapToObj(rank ->
                        PeerInfo.on(backends.get(rank), options.forRank(rank).node()))
                .toList();
        backends.stream().distinct().forEach(backend -> checkRoom(backend, members));

        List<BitSet> unreachable = backends.stream()
                .map(backend -> Topology.unreachableFrom(backend, members))
                .toList();
        ThreadBootstrap exchange = new ThreadBootstrap(ranks);
        try (Cleanup onFailure = new Cleanup()) {
            List<Communicator> comms = new ArrayList<>();
            for (int rank = 0; rank < ranks; rank++) {
                Backend backend = backends.get(rank);
                CommunicatorImpl comm = new CommunicatorImpl(
                        backend,
                        exchange.endOf(rank),
                        Topology.of(members, rank, backend, unreachable),
                        options.forRank(rank));
                comms.add(onFailure.add(comm, CommunicatorImpl::close));
            }
            onFailure.transfer();
            return List.copyOf(comms);
        }
    }

    /** Checks that a device has room for those of {@code members} that are threads of this process. */
    static void checkRoom(Backend backend, List<PeerInfo> members) {
        List<Backend> backends =
                members.stream().flatMap(member -> member.backend().stream()).toList();
        int sharing = Collections.frequency(backends, backend);
        if (sharing > backend.concurrentStreams()) {
            throw new IllegalArgumentException(sharing + " ranks cannot share " + backend + ", which runs only "
                    + backend.concurrentStreams() + " streams side by side; use fewer, or for up to 32 start the JVM"
                    + " with CUDA_DEVICE_MAX_CONNECTIONS=32");
        }
    }
}
