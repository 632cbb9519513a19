package dev.shunt.bench.timing;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Transports;
import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.comm.internal.tcp.TcpProvider;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;

/**
 * The network's floor: one thread of each rank sends every internode peer the same bytes, and takes as many from each.
 * It uses plain sockets, or bare RDMA writes, between host memory; there is no kernel, ring or proxy.
 */
public final class PlainSwap {
    private static final String CALL = "the plain swap";
    private static final long SAMPLE_BYTES = 4 << 20;
    private static final int MOST_REPEATS = 200;
    private static final int MOST_BYTES = 1 << 29;

    private final CommunicatorImpl comm;
    private final List<Integer> peers;
    private final int bytes;

    private PlainSwap(CommunicatorImpl comm, int bytes) {
        this.comm = comm;
        this.bytes = bytes;
        peers = comm.topology().internodePeers();
    }

    /** Collective: the median time in µs, for this much over all ranks. Empty on one node, and over NCCL. */
    public static OptionalDouble time(Timer timer, long networkBytes) {
        CommunicatorImpl comm = timer.comm();
        if (!comm.topology().multiNode() || !comm.network(CALL).isOneSided()) {
            return OptionalDouble.empty();
        }
        long pairs = timer.gather(new long[] {comm.topology().internodePeers().size()}).stream()
                .mapToLong(rank -> rank[0])
                .sum();
        if (networkBytes / pairs > MOST_BYTES) {
            return OptionalDouble.empty();
        }
        PlainSwap swap = new PlainSwap(comm, (int) Math.max(1, networkBytes / pairs));
        try (Cleanup cleanup = new Cleanup()) {
            String transport = comm.network(CALL).describe().split(" ", 2)[0];
            Runnable once = Transports.find(transport)
                    .orElseThrow()
                    .connectBare(comm.transportContext(), CALL)
                    .map(bare -> swap.overRdma(bare, cleanup))
                    .orElseGet(() -> swap.overSockets(cleanup));
            return OptionalDouble.of(swap.medianOf(once, timer));
        }
    }

    private double medianOf(Runnable once, Timer timer) {
        int repeats = (int) Math.max(1, Math.min(SAMPLE_BYTES / bytes, MOST_REPEATS));
        List<Double> micros = new ArrayList<>();
        for (int replay = -timer.replays().warmups(); replay < timer.replays().timed(); replay++) {
            comm.barrier();
            once.run(); // lines the ranks up
            long startNs = System.nanoTime();
            IntStream.range(0, repeats).forEach(repeat -> once.run());
            long slowestNs = timer.gather(new long[] {System.nanoTime() - startNs}).stream()
                    .mapToLong(rank -> rank[0])
                    .max()
                    .orElseThrow();
            if (replay >= 0) {
                micros.add(slowestNs / 1e3 / repeats);
            }
        }
        return new Samples(micros).median();
    }

    private Runnable overSockets(Cleanup owner) {
        List<SocketChannel> sockets = List.copyOf(TcpProvider.connect(comm.transportContext(), CALL, owner)
                .byPeer()
                .values());
        List<ByteBuffer> buffers = IntStream.range(0, 2 * sockets.size())
                .mapToObj(index ->
                        HostMemory.slice(NativeHeap.scratch(bytes, owner).address(), bytes))
                .toList();
        return () -> {
            buffers.forEach(ByteBuffer::clear);
            until(() -> {
                for (int i = 0; i < sockets.size(); i++) {
                    move(sockets.get(i), buffers.get(2 * i), buffers.get(2 * i + 1));
                }
                return buffers.stream().noneMatch(ByteBuffer::hasRemaining);
            });
        };
    }

    private static void move(SocketChannel socket, ByteBuffer out, ByteBuffer in) {
        try {
            if (out.hasRemaining()) {
                socket.write(out);
            }
            if (in.hasRemaining() && socket.read(in) < 0) {
                throw new EOFException("a peer has closed its socket");
            }
        } catch (IOException e) {
            throw new ShuntException(CALL + " failed: " + e.getMessage(), e);
        }
    }

    // The region is: | a signal from each rank | the bytes to send | those received, from any rank |
    private Runnable overRdma(Transport transport, Cleanup owner) {
        long source = (long) comm.size() * Long.BYTES;
        long address = NativeHeap.scratch(source + 2L * bytes, owner).address();
        owner.add(transport::close);
        Region region = new Region(0, address, source + 2L * bytes, true);
        transport.connect(region, comm.collectives().gather(CALL, () -> transport.register(region, -1)));
        Command command = new Command();
        long[] swaps = {0};
        return () -> {
            long count = ++swaps[0];
            for (int peer : peers) {
                command.to(peer)
                        .put(0, source + bytes, source, bytes)
                        .signal(0, (long) comm.rank() * Long.BYTES, count);
                until(() -> {
                    transport.progress();
                    return transport.send(command);
                });
            }
            until(() -> !transport.progress()
                    && peers.stream()
                            .allMatch(peer -> HostMemory.loadAcquire(address + (long) peer * Long.BYTES) >= count));
        };
    }

    // It never sleeps, which would raise the floor.
    @SuppressWarnings("ThreadPriorityCheck") // ranks may outnumber cores
    private void until(BooleanSupplier done) {
        long startNs = System.nanoTime();
        while (!done.getAsBoolean()) {
            if (System.nanoTime() - startNs > comm.timeout().toNanos()) {
                throw new ShuntException(CALL + " waited " + Deadline.describe(comm.timeout()) + " for ranks " + peers);
            }
            Thread.yield();
        }
    }
}
