package dev.shunt.cli.command;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.failure.RootCause;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import java.time.Duration;
import java.util.Map;

/**
 * The path from rank 0 of a pair to rank 1, and its measured bandwidth.
 *
 * @param gigabytesPerSecond meaningful on rank 0
 */
public record PathBandwidth(String path, double gigabytesPerSecond) {
    private static final String CALL = "measuring";
    private static final long BYTES = 8 << 20;
    private static final int REPEATS = 4;

    /** Collective. */
    public static PathBandwidth of(CommunicatorImpl pair) {
        pair.beginCollective(CALL, Map.of());
        try (Cleanup cleanup = new Cleanup()) {
            Stream stream = cleanup.add(pair.device().newStream(), Stream::close);
            String path = pair.topology().multiNode() ? pair.network(CALL).describe() : intranodePath(pair);
            Runnable send = pair.topology().multiNode()
                    ? internodeSend(pair, stream, cleanup)
                    : intranodeSend(pair, stream, cleanup);
            long startNs = 0;
            for (int repeat = -1; repeat < REPEATS; repeat++) {
                startNs = repeat == 0 ? System.nanoTime() : startNs;
                send.run();
                stream.synchronize();
            }
            double speed = (double) REPEATS * BYTES / (System.nanoTime() - startNs);
            pair.barrier();
            return new PathBandwidth(path, speed);
        }
    }

    private static String intranodePath(CommunicatorImpl pair) {
        if (!pair.topology().manyProcesses()) {
            return "the same process";
        }
        return pair.device().isCuda() ? "mapped GPU memory" : "shared memory";
    }

    private static Runnable intranodeSend(CommunicatorImpl pair, Stream stream, Cleanup cleanup) {
        Window window = cleanup.add(pair.windows().createZeroed(CALL, BYTES), Window::close);
        return pair.rank() == 0
                ? () -> ((BackendStream) stream).copy(window.address(), window.addressOf(1), BYTES)
                : () -> {};
    }

    private static Runnable internodeSend(CommunicatorImpl pair, Stream stream, Cleanup cleanup) {
        Network network = pair.network(CALL);
        if (network.isOneSided()) {
            Region region = network.newRegion(CALL, BYTES, cleanup);
            return pair.rank() == 0 ? () -> putFromHost(network, region, pair.timeout()) : () -> {};
        }
        long address = network.newRegion(CALL, 4 * BYTES, cleanup).address();
        WaitGuard guard = pair.newWaitGuard(pair.timeout(), FaultFormatter.PLAIN, cleanup);
        Exchange exchange = network.openExchange(CALL, guard, cleanup);
        ExchangeBuffers buffers =
                ExchangeBuffers.among(pair.topology().internodePeers(), address, address + 2 * BYTES, BYTES);
        return () -> {
            exchange.enqueue(buffers, 0, BYTES, stream);
            stream.synchronize();
            String failure = guard.failure();
            if (failure != null) {
                throw new ShuntException(failure);
            }
        };
    }

    // Letting go of a ring waits until it has been sent.
    private static void putFromHost(Network network, Region region, Duration timeout) {
        try (Cleanup cleanup = new Cleanup()) {
            Backend host = Backend.of(Device.cpu());
            WaitGuard guard = new WaitGuard(
                    host, new RootCause(0, 2, FaultFormatter.PLAIN), SchedulingHook.NONE, timeout, cleanup);
            Ring ring = network.openRing(host, guard, cleanup);
            ring.send(0, ring.commandTo(1).put(region.id(), 0, 0, BYTES));
        }
    }
}
