package dev.shunt.test.harness.stress;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.test.harness.check.Expect;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Map;

/**
 * Sends an internode peer more puts than a ring holds, flushes, and reuses their sources. See
 * {@code test/ring_flood.cuh}.
 */
public final class RingFlood {
    private static final int THREADS = 256;
    private static final int WORDS = 5 * Ring.COMMANDS;
    private static final String CALL = "the flood";

    private static final StructLayout STRUCT = new StructLayout("shunt::test::FloodArguments");
    private static final int GUARD = STRUCT.struct("guard", WaitGuard.ARGUMENT);
    private static final int GIN = STRUCT.struct("gin", Ring.ARGUMENT);
    private static final int REGION = STRUCT.int64("region");
    private static final int REGION_ID = STRUCT.int32("regionId");
    private static final int PEER = STRUCT.int32("peer");
    private static final int WORD_COUNT = STRUCT.int32("words");

    public static final KernelSource SOURCE =
            new KernelSource("test/ring_flood.cuh", "shunt::test::flood<" + THREADS + ">", STRUCT.facts());

    private RingFlood() {}

    /** Collective, over two ranks on different nodes. Checks that every word arrives. */
    public static void check(CommunicatorImpl pair) {
        pair.beginCollective(CALL, Map.of());
        Network network = pair.network(CALL);
        Backend device = pair.device();
        int peer = 1 - pair.rank();
        try (Cleanup cleanup = new Cleanup()) {
            WaitGuard guard = pair.newWaitGuard(pair.timeout(), FaultFormatter.PLAIN, cleanup);
            Region region = network.newSignalRegion(CALL, (2L * WORDS + 1) * Long.BYTES, cleanup);
            Ring ring = network.openRing(device, guard, cleanup);
            Tensor received = cleanup.add(device.allocate(DType.INT64, WORDS), Tensor::close);
            Stream stream = cleanup.add(device.newStream(), Stream::close);
            KernelSpec spec = new KernelSpec(
                    SOURCE, THREADS, false, STRUCT.bytes(), () -> unused -> runOnHost(guard, ring, region, peer));
            Kernel kernel = pair.collectives()
                    .together(CALL, () -> device.load(List.of(spec)).get(0));
            guard.writeArgument(kernel.arguments(), GUARD);
            ring.writeArgument(kernel.arguments(), GIN);
            kernel.arguments()
                    .putLong(REGION, region.address())
                    .putInt(REGION_ID, region.id())
                    .putInt(PEER, peer)
                    .putInt(WORD_COUNT, WORDS);

            kernel.launch(1, stream);
            stream.synchronize();
            Expect.that(guard.failure() == null, "no wait failed, but " + guard.failure());
            ((BackendStream) stream).copy(region.address(), received.address(), received.bytes());
            ByteBuffer words = ByteBuffer.allocate(WORDS * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
            received.copyTo(words, stream);
            for (int word = 0; word < WORDS; word++) {
                Expect.equal(words.getLong(), word + 1L, "word " + word);
            }
            pair.barrier();
        }
    }

    private static void runOnHost(WaitGuard guard, Ring ring, Region region, int peer) {
        long half = (long) WORDS * Long.BYTES;
        for (long offset = 0; offset < half; offset += Long.BYTES) {
            HostMemory.putLong(region.address() + half + offset, offset / Long.BYTES + 1);
            ring.send(0, ring.commandTo(peer).put(region.id(), offset, half + offset, Long.BYTES));
        }
        ring.flush(0, peer);
        HostMemory.fill(region.address() + half, half, (byte) 0);
        ring.send(0, ring.commandTo(peer).signal(region.id(), 2 * half, 1));
        guard.await(region.address() + 2 * half, 1, 0, peer);
    }
}
