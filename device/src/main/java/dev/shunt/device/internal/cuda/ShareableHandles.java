package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.Descriptors;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.Pointer;

/** Names pages for other processes: by a file descriptor on one machine, or by a fabric handle in an NVLink domain. */
final class ShareableHandles {
    static final int NONE = cudart.CU_MEM_HANDLE_TYPE_NONE;
    static final int DESCRIPTOR = cudart.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    static final int FABRIC = cudart.CU_MEM_HANDLE_TYPE_FABRIC;

    private static final int FABRIC_BYTES = 64;
    private static final String FABRIC_PREFIX = "fabric/";

    private ShareableHandles() {}

    /** A word with no spaces, which is good until {@code owner} is cleaned up. */
    static String export(long handle, int type, Cleanup owner) {
        try (Cleanup cleanup = new Cleanup()) {
            Pointer exported = NativeHeap.scratch(FABRIC_BYTES, cleanup);
            check(cudart.cuMemExportToShareableHandle(exported, handle, type, 0), "cuMemExportToShareableHandle");
            if (type == DESCRIPTOR) {
                return Descriptors.offer(owner.add(HostMemory.getInt(exported.address()), Descriptors::close), owner);
            }
            byte[] contents = new byte[FABRIC_BYTES];
            HostMemory.read(exported.address(), ByteBuffer.wrap(contents));
            return FABRIC_PREFIX + HexFormat.of().formatHex(contents);
        }
    }

    /** A handle of this process to the same pages. */
    static long open(String exported, Cleanup owner) {
        try (Cleanup cleanup = new Cleanup()) {
            boolean fabric = exported.startsWith(FABRIC_PREFIX);
            // A descriptor is passed in place of the pointer.
            Pointer shared = fabric
                    ? NativeHeap.scratch(FABRIC_BYTES, cleanup)
                    : NativeHeap.pointerTo(cleanup.add(Descriptors.fetch(exported), Descriptors::close));
            if (fabric) {
                HostMemory.slice(shared.address(), FABRIC_BYTES)
                        .put(HexFormat.of().parseHex(exported.substring(FABRIC_PREFIX.length())));
            }
            long[] handle = new long[1];
            check(
                    cudart.cuMemImportFromShareableHandle(handle, shared, fabric ? FABRIC : DESCRIPTOR),
                    "mapping a peer's window: cuMemImportFromShareableHandle");
            return VirtualMemory.hold(handle[0], owner);
        }
    }
}
