package dev.shunt.comm.internal;

import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Mapping;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;

/**
 * Finds the peers whose memory a rank cannot map, by trying. Nothing else can tell of a GPU that is hidden from this
 * process, as Slurm's {@code --gpus-per-task} hides them.
 */
final class MappingProbe {
    private static final AtomicBoolean WARNED = new AtomicBoolean();

    private MappingProbe() {}

    /** Part of a collective: every rank's {@link Topology#unreachableFrom}, with what the probe adds. */
    static List<BitSet> unreachable(
            String call, Collectives collectives, Backend backend, List<PeerInfo> members, int rank) {
        PeerInfo own = members.get(rank);
        List<Integer> probed = IntStream.range(0, members.size())
                .filter(peer -> members.get(peer).sharesNodeWith(own)
                        && !members.get(peer).process().equals(own.process()))
                .boxed()
                .toList();
        try (Cleanup cleanup = new Cleanup()) {
            List<byte[]> tickets =
                    collectives.gather(call, () -> probed.isEmpty() ? new byte[0] : offer(backend, cleanup));
            return collectives
                    .gather(call, () -> {
                        BitSet unreachable = Topology.unreachableFrom(backend, members);
                        probed.stream()
                                .filter(peer ->
                                        !unreachable.get(peer) && !canMap(backend, tickets.get(peer), rank, peer))
                                .forEach(unreachable::set);
                        return unreachable.toByteArray();
                    })
                    .stream()
                    .map(BitSet::valueOf)
                    .toList();
        }
    }

    private static byte[] offer(Backend backend, Cleanup owner) {
        ProcessLimits.checkDescriptors(1, "memory that other processes can map");
        Mapping probe = backend.windowMemory().allocate(1, true);
        owner.add(probe.memory()::release);
        return probe.ticket().getBytes(StandardCharsets.UTF_8);
    }

    private static boolean canMap(Backend backend, byte[] ticket, int rank, int peer) {
        try {
            backend.windowMemory()
                    .map(new String(ticket, StandardCharsets.UTF_8))
                    .memory()
                    .release();
            return true;
        } catch (ShuntException e) {
            if (!WARNED.getAndSet(true)) {
                String advice = ". Under Slurm, ask for --gpus-per-node instead of --gpus-per-task, or add"
                        + " --gres-flags=allow-task-sharing";
                System.getLogger("dev.shunt")
                        .log(
                                Level.WARNING,
                                "rank " + rank + " cannot map the memory of rank " + peer
                                        + ", and will reach it over the network, which is slower: " + e.getMessage()
                                        + (backend.isCuda() ? advice : ""));
            }
            return false;
        }
    }
}
