package dev.shunt.device.internal.cuda;

import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.cuda.VirtualMemory.Piece;
import java.util.List;

/** Reserved addresses on a GPU, backed by its own pages or by a peer's. */
final class VirtualMapping implements Mapping {
    private final CudaBackend device;
    private final VirtualMemory virtual;
    private final boolean own;
    private final int handleType;
    private final Piece range;
    private final Cleanup addresses = new Cleanup();
    private final Cleanup pages = new Cleanup();
    private final Allocation memory;
    private String ticket = "";
    private boolean asleep = true;

    private VirtualMapping(CudaBackend device, VirtualMemory virtual, int handleType, String peersTicket, long bytes) {
        this.device = device;
        this.virtual = virtual;
        this.handleType = handleType;
        own = peersTicket.isEmpty();
        VirtualTicket theirs = own ? null : VirtualTicket.parse(peersTicket);
        long reserved =
                theirs == null ? Sizes.roundUp(Math.max(bytes, 1), virtual.granularity()) : theirs.mappedBytes();
        try (ContextScope scope = device.bind();
                Cleanup onFailure = new Cleanup()) {
            onFailure.add(addresses::close);
            range = new Piece(virtual.reserve(reserved, addresses), reserved);
            memory = new Allocation(
                    range.address() + (theirs == null ? 0 : theirs.offset()),
                    theirs == null ? bytes : theirs.bytes(),
                    () -> device.reclaim(this::free, "cuCtxSynchronize"));
            onFailure.transfer();
        }
    }

    /** New memory, which can be exported as that type of handle. */
    static Mapping allocate(CudaBackend device, VirtualMemory virtual, long bytes, int handleType) {
        return new VirtualMapping(device, virtual, handleType, "", bytes).awake("");
    }

    static Mapping open(CudaBackend device, VirtualMemory virtual, String ticket) {
        return new VirtualMapping(device, virtual, ShareableHandles.NONE, ticket, 0).awake(ticket);
    }

    private Mapping awake(String ownersTicket) {
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(memory::release);
            wake(ownersTicket);
            onFailure.transfer();
            return this;
        }
    }

    @Override
    public Allocation memory() {
        return memory;
    }

    @Override
    public synchronized String ticket() {
        return ticket;
    }

    @Override
    public synchronized void sleep() {
        try (ContextScope scope = device.bind()) {
            pages.close();
            asleep = true;
            if (own) {
                virtual.mapPlaceholder(range, pages);
                virtual.allowAccess(range, List.of(device));
            }
        }
    }

    @Override
    public synchronized void wake(String ownersTicket) {
        if (!asleep) {
            return;
        }
        try (ContextScope scope = device.bind();
                Cleanup taken = new Cleanup()) {
            if (own) {
                long handle = virtual.create(range.bytes(), handleType, taken);
                pages.close(); // only now, so that a lack of memory leaves the placeholder
                VirtualMemory.map(range, handle, taken);
                ticket = ticketFor(handle, taken);
            } else {
                mapPieces(VirtualTicket.parse(ownersTicket), taken);
            }
            virtual.allowAccess(range, own ? device.withAccessors() : List.of(device));
            pages.add(taken.transfer()::close);
            asleep = false;
        }
    }

    private String ticketFor(long handle, Cleanup owner) {
        if (handleType == ShareableHandles.NONE) {
            return "";
        }
        String exported = ShareableHandles.export(handle, handleType, owner);
        return new VirtualTicket(0, memory.bytes(), List.of(new VirtualTicket.Exported(range.bytes(), exported)))
                .format();
    }

    private void mapPieces(VirtualTicket theirs, Cleanup owner) {
        long address = range.address();
        for (VirtualTicket.Exported piece : theirs.pieces()) {
            VirtualMemory.map(new Piece(address, piece.bytes()), ShareableHandles.open(piece.handle(), owner), owner);
            address += piece.bytes();
        }
    }

    // Unmapping does not wait for kernels, as freeing does.
    private synchronized int free() {
        int status = device.captures().synchronizeContext();
        pages.close();
        addresses.close();
        return status;
    }
}
