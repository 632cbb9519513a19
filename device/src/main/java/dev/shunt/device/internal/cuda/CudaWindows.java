package dev.shunt.device.internal.cuda;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.WindowMemory;
import dev.shunt.device.internal.cuda.VirtualMemory.Piece;
import dev.shunt.device.internal.environment.Settings;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import org.bytedeco.cuda.global.cudart;
import org.jspecify.annotations.Nullable;

/** A GPU's windows: on the virtual memory API where the driver has it, and otherwise through legacy IPC. */
final class CudaWindows implements WindowMemory {
    private final CudaBackend device;
    private final CudaIpc legacy;
    private final @Nullable VirtualMemory virtual;
    private final String nvlinkDomain;
    // What new windows are exported as; NONE if only legacy IPC can share them.
    private final int handleType;
    private final boolean allocatesVirtual;

    CudaWindows(CudaBackend device, Settings settings) {
        this.device = device;
        legacy = new CudaIpc(device);
        try (ContextScope scope = device.bind()) {
            virtual = device.supports(cudart.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
                    ? new VirtualMemory(device)
                    : null;
            allocatesVirtual = virtual != null && settings.allows("NCCL_CUMEM_ENABLE");
            boolean fabric = settings.allows("NCCL_MNNVL_ENABLE") && permitsFabricHandles();
            nvlinkDomain = fabric ? Nvml.domainOf(device.pciAddress()) : "";
            if (!nvlinkDomain.isEmpty()) {
                handleType = ShareableHandles.FABRIC;
            } else {
                int attribute = cudart.CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
                handleType = allocatesVirtual && device.supports(attribute)
                        ? ShareableHandles.DESCRIPTOR
                        : ShareableHandles.NONE;
            }
        }
    }

    String nvlinkDomain() {
        return nvlinkDomain;
    }

    // A GPU may support fabric handles, and yet the driver refuse them to a user who has no IMEX channel.
    private boolean permitsFabricHandles() {
        int type = ShareableHandles.FABRIC;
        if (!allocatesVirtual || !device.supports(cudart.CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)) {
            return false;
        }
        try (Cleanup cleanup = new Cleanup()) {
            ShareableHandles.export(virtual().create(virtual().granularity(), type, cleanup), type, cleanup);
            return true;
        } catch (ShuntException e) {
            System.getLogger("dev.shunt").log(Level.DEBUG, "no fabric handles on " + device + ": " + e.getMessage());
            return false;
        }
    }

    @Override
    public Mapping allocate(long bytes, boolean shared) {
        if (shared && handleType == ShareableHandles.NONE) {
            return legacy.allocate(bytes);
        }
        // A small window would waste most of its pages, and has little to give back. A huge one is only to be refused.
        if (!allocatesVirtual || (!shared && bytes < virtual().granularity()) || bytes > Long.MAX_VALUE / 2) {
            return Mapping.fixed(device.allocateBytes(bytes), "");
        }
        return VirtualMapping.allocate(device, virtual(), bytes, shared ? handleType : ShareableHandles.NONE);
    }

    @Override
    public Mapping export(long address, long bytes) {
        try (ContextScope scope = device.bind();
                Cleanup exports = new Cleanup()) {
            String ticket = isVirtual(address) ? exportPieces(address, bytes, exports) : legacy.export(address, bytes);
            return Mapping.fixed(new Allocation(address, bytes, exports.transfer()::close), ticket);
        }
    }

    private String exportPieces(long address, long bytes, Cleanup owner) {
        List<Piece> pieces = VirtualMemory.piecesOf(address, bytes);
        List<VirtualTicket.Exported> exported = new ArrayList<>();
        for (Piece piece : pieces) {
            try (Cleanup retained = new Cleanup()) {
                OptionalLong handle = VirtualMemory.retain(piece.address(), retained);
                int types =
                        handle.isPresent() ? VirtualMemory.handleTypesOf(handle.getAsLong()) : ShareableHandles.NONE;
                int type = Integer.highestOneBit(types & (ShareableHandles.DESCRIPTOR | ShareableHandles.FABRIC));
                if (type == ShareableHandles.NONE) {
                    throw new IllegalArgumentException("the memory at 0x" + Long.toHexString(piece.address())
                            + " was created with no shareable handle type, so other processes cannot map"
                            + " it; for PyTorch's expandable segments set"
                            + " TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=1, or else use Communicator.allocate");
                }
                exported.add(new VirtualTicket.Exported(
                        piece.bytes(), ShareableHandles.export(handle.getAsLong(), type, owner)));
            }
        }
        return new VirtualTicket(address - pieces.get(0).address(), bytes, exported).format();
    }

    @Override
    public void openToThreads(long address, long bytes) {
        try (ContextScope scope = device.bind()) {
            if (device.withAccessors().size() > 1 && isVirtual(address)) {
                VirtualMemory.piecesOf(address, bytes)
                        .forEach(piece -> virtual().allowAccess(piece, device.withAccessors()));
            }
        }
    }

    @Override
    public Mapping map(String ticket) {
        return ticket.startsWith(VirtualTicket.PREFIX)
                ? VirtualMapping.open(device, virtual(), ticket)
                : Mapping.fixed(legacy.map(ticket), ticket);
    }

    private boolean isVirtual(long address) {
        try (Cleanup retained = new Cleanup()) {
            return virtual != null && VirtualMemory.retain(address, retained).isPresent();
        }
    }

    private VirtualMemory virtual() {
        if (virtual == null) {
            throw new ShuntException(device
                    + " has no virtual memory API, which a peer's window needs; set NCCL_CUMEM_ENABLE=0 on every rank");
        }
        return virtual;
    }
}
