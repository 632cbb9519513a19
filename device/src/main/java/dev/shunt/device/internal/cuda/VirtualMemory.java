package dev.shunt.device.internal.cuda;

import static dev.shunt.device.internal.cuda.Driver.check;

import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.NativeHeap;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import org.bytedeco.cuda.cudart.CUmemAccessDesc_v1;
import org.bytedeco.cuda.cudart.CUmemAllocationProp_v1;
import org.bytedeco.cuda.global.cudart;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.javacpp.SizeTPointer;

/** One GPU's calls of the virtual memory API, where a handle names pages. Its context must be current. */
final class VirtualMemory {
    private static final int STRUCT_BYTES = 64;

    /** A run of addresses that has one handle's pages. */
    record Piece(long address, long bytes) {}

    private final CudaBackend device;
    private final boolean forRdma;
    private final long granularity;
    private long placeholder;

    VirtualMemory(CudaBackend device) {
        this.device = device;
        forRdma = device.supports(cudart.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
        try (Cleanup cleanup = new Cleanup()) {
            SizeTPointer bytes = new SizeTPointer(scratch(cleanup));
            check(
                    cudart.cuMemGetAllocationGranularity(
                            bytes, properties(ShareableHandles.NONE, cleanup), cudart.CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                    "cuMemGetAllocationGranularity");
            granularity = bytes.get();
        }
    }

    /** Every size is a multiple of this. */
    long granularity() {
        return granularity;
    }

    /** New pages, which can be exported as that type of handle. They last until they are also unmapped everywhere. */
    long create(long bytes, int handleType, Cleanup owner) {
        try (Cleanup cleanup = new Cleanup()) {
            long[] handle = new long[1];
            device.checkAllocated(
                    cudart.cuMemCreate(handle, bytes, properties(handleType, cleanup), 0), bytes, "cuMemCreate");
            return hold(handle[0], owner);
        }
    }

    static long hold(long handle, Cleanup owner) {
        owner.add(() -> Driver.logFailure(cudart.cuMemRelease(handle), "cuMemRelease"));
        return handle;
    }

    long reserve(long bytes, Cleanup owner) {
        long[] address = new long[1];
        device.checkAllocated(
                cudart.cuMemAddressReserve(address, bytes, granularity, 0, 0), bytes, "cuMemAddressReserve");
        owner.add(() -> Driver.logFailure(cudart.cuMemAddressFree(address[0], bytes), "cuMemAddressFree"));
        return address[0];
    }

    static void map(Piece piece, long handle, Cleanup owner) {
        check(cudart.cuMemMap(piece.address, piece.bytes, 0, handle, 0), "cuMemMap");
        owner.add(() -> Driver.logFailure(cudart.cuMemUnmap(piece.address, piece.bytes), "cuMemUnmap"));
    }

    /** Backs a range with the same few pages again and again, so that a stray kernel cannot fault there. */
    synchronized void mapPlaceholder(Piece range, Cleanup owner) {
        if (placeholder == 0) {
            placeholder = create(granularity, ShareableHandles.NONE, new Cleanup());
        }
        for (long offset = 0; offset < range.bytes; offset += granularity) {
            map(new Piece(range.address + offset, granularity), placeholder, owner);
        }
    }

    /** For this GPU and those of the process's other ranks: enabling peer access does not cover such memory. */
    void allowAccess(Piece range, List<CudaBackend> devices) {
        for (CudaBackend accessor : devices) {
            try (Cleanup cleanup = new Cleanup()) {
                CUmemAccessDesc_v1 access = new CUmemAccessDesc_v1(scratch(cleanup));
                access.flags(cudart.CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                        .location()
                        .type(cudart.CU_MEM_LOCATION_TYPE_DEVICE)
                        .id(accessor.ordinal());
                check(
                        cudart.cuMemSetAccess(range.address, range.bytes, access, 1),
                        "giving " + accessor + " access to a window: cuMemSetAccess");
            }
        }
    }

    /** The handle of the pages at an address; empty if they are not of this API. */
    static OptionalLong retain(long address, Cleanup owner) {
        long[] handle = new long[1];
        return Driver.call("cuMemRetainAllocationHandle", handle, address) == cudart.CUDA_SUCCESS
                ? OptionalLong.of(hold(handle[0], owner))
                : OptionalLong.empty();
    }

    /** Those that a range touches. */
    static List<Piece> piecesOf(long address, long bytes) {
        List<Piece> pieces = new ArrayList<>();
        try (Cleanup cleanup = new Cleanup()) {
            long[] base = new long[1];
            SizeTPointer size = new SizeTPointer(scratch(cleanup));
            for (long next = address; next < address + bytes; next = base[0] + size.get()) {
                check(cudart.cuMemGetAddressRange(base, size, next), "cuMemGetAddressRange");
                pieces.add(new Piece(base[0], size.get()));
            }
        }
        return pieces;
    }

    /** The types that a handle can be exported as. */
    static int handleTypesOf(long handle) {
        try (Cleanup cleanup = new Cleanup()) {
            CUmemAllocationProp_v1 properties = new CUmemAllocationProp_v1(scratch(cleanup));
            check(
                    cudart.cuMemGetAllocationPropertiesFromHandle(properties, handle),
                    "cuMemGetAllocationPropertiesFromHandle");
            return properties.requestedHandleTypes();
        }
    }

    private CUmemAllocationProp_v1 properties(int handleType, Cleanup owner) {
        CUmemAllocationProp_v1 properties = new CUmemAllocationProp_v1(scratch(owner))
                .type(cudart.CU_MEM_ALLOCATION_TYPE_PINNED)
                .requestedHandleTypes(handleType)
                .allocFlags_gpuDirectRDMACapable((byte) (forRdma ? 1 : 0));
        properties.location().type(cudart.CU_MEM_LOCATION_TYPE_DEVICE).id(device.ordinal());
        return properties;
    }

    private static Pointer scratch(Cleanup owner) {
        return NativeHeap.scratch(STRUCT_BYTES, owner);
    }
}
