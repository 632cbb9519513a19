package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.bytedeco.cuda.cudart.CUipcMemHandle_v1;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.SizeTPointer;

/**
 * Shares memory from {@code cuMemAlloc} between processes. A ticket is the IPC handle of a whole allocation, and a
 * range inside it.
 */
final class CudaIpc {
    // Smaller allocations share such a block, and a handle would give away all of it.
    private static final long BLOCK_BYTES = 2 << 20;
    private static final int HANDLE_BYTES = 64;
    private static final Pattern TICKET = Pattern.compile("([0-9a-f]{128}) (\\d{1,18}) (\\d{1,18})");

    private final CudaBackend device;

    CudaIpc(CudaBackend device) {
        this.device = device;
    }

    Mapping allocate(long bytes) {
        try (Cleanup cleanup = new Cleanup()) {
            long rounded = bytes > Long.MAX_VALUE / 2 ? bytes : Sizes.roundUp(Math.max(bytes, 1), BLOCK_BYTES);
            long address = cleanup.add(device.allocateBytes(rounded), Allocation::release)
                    .address();
            String ticket = export(address, bytes);
            return Mapping.fixed(new Allocation(address, bytes, cleanup.transfer()::close), ticket);
        }
    }

    String export(long address, long bytes) {
        try (ContextScope scope = device.bind();
                Cleanup cleanup = new Cleanup()) {
            long handle = scratch(cleanup);
            long[] base = new long[1];
            SizeTPointer size = new SizeTPointer(NativeHeap.pointerTo(scratch(cleanup)));
            int status = cudart.cuMemGetAddressRange(base, size, address);
            if (status == cudart.CUDA_SUCCESS) {
                status = cudart.cuIpcGetMemHandle(new CUipcMemHandle_v1(NativeHeap.pointerTo(handle)), base[0]);
            }
            if (status != cudart.CUDA_SUCCESS || address + bytes > base[0] + size.get()) {
                throw new IllegalArgumentException("CUDA IPC cannot export the memory at 0x" + Long.toHexString(address)
                        + ": it must lie within one cudaMalloc allocation, and not come from"
                        + " cudaMallocAsync; use Communicator.allocate instead");
            }
            byte[] contents = new byte[HANDLE_BYTES];
            HostMemory.read(handle, ByteBuffer.wrap(contents));
            return HexFormat.of().formatHex(contents) + " " + (address - base[0]) + " " + bytes;
        }
    }

    Allocation map(String ticket) {
        Matcher parts = TICKET.matcher(ticket);
        if (!parts.matches()) {
            throw new ShuntException("a peer's window is not GPU memory; all ranks must use the same kind of device");
        }
        long[] base = new long[1];
        try (ContextScope scope = device.bind();
                Cleanup cleanup = new Cleanup()) {
            long handle = scratch(cleanup);
            HostMemory.write(handle, ByteBuffer.wrap(HexFormat.of().parseHex(parts.group(1))));
            int flags = cudart.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
            check(
                    cudart.cuIpcOpenMemHandle(base, new CUipcMemHandle_v1(NativeHeap.pointerTo(handle)), flags),
                    "mapping a peer's window, which needs one machine, and peer access between"
                            + " its GPUs: cuIpcOpenMemHandle");
        }
        return new Allocation(
                base[0] + Long.parseLong(parts.group(2)),
                Long.parseLong(parts.group(3)),
                () -> device.reclaim(() -> unmap(base[0]), "cuIpcCloseMemHandle"));
    }

    // The manual does not promise that closing waits for kernels, as freeing does.
    private int unmap(long base) {
        Driver.logFailure(device.captures().synchronizeContext(), "cuCtxSynchronize");
        return cudart.cuIpcCloseMemHandle(base);
    }

    private static long scratch(Cleanup cleanup) {
        return cleanup.add(NativeHeap.allocate(HANDLE_BYTES), Allocation::release)
                .address();
    }
}
