package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.Playback;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.io.IOException;
import java.nio.ByteBuffer;

/** For {@code ci/fuzz}: no frame writes outside its region. */
public final class TcpFuzzer {
    private static final int REGION_BYTES = 256;
    private static final long MEMORY = NativeHeap.allocate(3 * REGION_BYTES).address();

    private TcpFuzzer() {}

    public static void fuzzerTestOneInput(byte[] input) {

        Playback peer = new Playback(ByteBuffer.wrap(input), 1 + input.length % 40);
        try (Cleanup cleanup = new Cleanup()) {
            RegionViews regions = new RegionViews();
            regions.open(new Region(0, MEMORY + REGION_BYTES, REGION_BYTES, true));
            FrameReader reader = new FrameReader(1, peer, regions, cleanup);
            while (true) {
                reader.read();
            }
        } catch (IOException end) {
            // All of the input has been read.
        } catch (ShuntException e) {
            if (!e.getMessage().contains("rank 1")) {
                throw e;
            }
        }
        ByteBuffer untouched = ByteBuffer.allocate(REGION_BYTES);
        if (!HostMemory.slice(MEMORY, REGION_BYTES).equals(untouched)
                || !HostMemory.slice(MEMORY + 2 * REGION_BYTES, REGION_BYTES).equals(untouched)) {
            throw new AssertionError("a frame wrote outside its region");
        }
    }
}
