package dev.shunt.comm.internal.memory;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Collectives;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.memory.MemorySharing.Shared;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

/**
 * Makes a communicator's windows, and lets kernels find them. The device half is {@code comm/windows.cuh}.
 *
 * <p>A <em>window offset</em> names a byte of a rank's windows in a way that means the same in every process.
 *
 * <pre>
 * window offset:  | window id (16) | offset (48) |
 * table:          [window id][rank] of addresses, as mapped here
 * </pre>
 */
public final class WindowTable {
    public static final int MAX_WINDOWS = 4096;
    public static final long NO_WINDOW = -1;

    private static final int OFFSET_BITS = 48;

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::kWindowOffsetBits", OFFSET_BITS), new Fact("shunt::i64(shunt::kNoWindow)", NO_WINDOW));

    private final Backend backend;
    private final Bootstrap bootstrap;
    private final Collectives collectives;
    private final MemorySharing sharing;

    private final Allocation table;
    private final Map<Integer, Held> held = new ConcurrentSkipListMap<>();
    private final Map<Integer, long[]> lastAddresses = new HashMap<>();
    private final Leases leases;

    // Any thread may close one, while a step looks through them.
    private final List<Window> open = new ArrayList<>();
    private Topology topology;

    /** A window whose memory has not been released. */
    @SuppressWarnings("ArrayRecordComponent") // never compared
    private record Held(String call, Shared own, long[] addresses, WindowPages pages) {}

    public WindowTable(
            Backend backend, Bootstrap bootstrap, Collectives collectives, MemorySharing sharing, Topology topology) {
        this.topology = topology;
        this.backend = backend;
        this.bootstrap = bootstrap;
        this.collectives = collectives;
        this.sharing = sharing;
        leases = new Leases(collectives);
        table = backend.allocateBytes((long) MAX_WINDOWS * bootstrap.size() * Long.BYTES);
    }

    /** The table, in device memory. */
    public long address() {
        return table.address();
    }

    /** Part of a collective: a window with undefined contents, and a size that may differ between ranks. */
    public Window create(String call, LongSupplier bytes) {
        return create(call, () -> sharing.allocate(bytes.getAsLong()), freeId(call));
    }

    /** Part of a collective: a window over the caller's memory. */
    public Window register(String call, DenseTensor tensor) {
        return create(call, () -> sharing.borrow(tensor), freeId(call));
    }

    /** Part of a collective: a window that is zero on every rank before any returns. */
    public Window createZeroed(String call, long bytes) {
        return createFilled(call, bytes, (byte) 0);
    }

    /** The same, with another value in every byte. */
    public Window createFilled(String call, long bytes, byte value) {
        try (Cleanup onFailure = new Cleanup()) {
            Window window = onFailure.add(create(call, () -> bytes), Window::close);
            collectives.together(call, () -> {
                window.pages().initializeWith(() -> backend.fill(window.address(), bytes, value));
                return window;
            });
            onFailure.transfer();
            return window;
        }
    }

    private Window create(String call, Supplier<Shared> allocate, int id) {
        try (Cleanup cleanup = new Cleanup()) {
            Shared[] own = new Shared[1];
            List<byte[]> tickets = collectives.gather(call, () -> {
                own[0] = allocate.get();
                cleanup.add(own[0].memory()::release);
                return sharing.ticketOf(own[0]);
            });
            WindowPages pages = new WindowPages(own[0].mapping());
            cleanup.add(pages::unmapPeers);
            long[] addresses = new long[tickets.size()];
            addresses[bootstrap.rank()] = own[0].memory().address();
            Held parts = new Held(call, own[0], addresses, pages);
            collectives.together(call, () -> map(id, parts, peer -> true, tickets::get));
            held.put(id, parts);
            cleanup.add(() -> held.remove(id));
            cleanup.add(pages::release);
            Cleanup memory = cleanup.transfer();
            Cleanup onClose = new Cleanup();
            leases.hold(id, memory, onClose);
            if (!sharing.crossesProcesses()) {
                onClose.add(memory::close); // threads count references, so they need not wait
            }
            onClose.add(() -> forget(id));
            Window window = new Window(id, own[0].memory(), addresses, rowOf(id), pages, onClose);
            remember(window);
            lastAddresses.put(id, addresses);
            return window;
        }
    }

    private synchronized void remember(Window window) {
        open.add(window);
    }

    private synchronized void forget(int id) {
        open.removeIf(window -> window.id() == id);
    }

    private synchronized List<Window> openWindows() {
        return List.copyOf(open);
    }

    /** Maps the parts of some ranks anew. A vacant one's address is 0. */
    private Held map(int id, Held window, IntPredicate ranks, IntFunction<byte[]> tickets) {
        long[] addresses = window.addresses;
        for (int rank = 0; rank < addresses.length; rank++) {
            if (!ranks.test(rank) || topology.isInternode(rank) || rank == bootstrap.rank()) {
                continue;
            }
            addresses[rank] = 0;
            window.pages.unmap(rank);
            if (!topology.isVacant(rank)) {
                Mapping mapping = sharing.map(tickets.apply(rank));
                window.pages.add(rank, mapping);
                addresses[rank] = mapping.memory().address();
            }
        }
        ByteBuffer row = ByteBuffer.allocate(addresses.length * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        row.asLongBuffer().put(addresses);
        // Work that was enqueued before the id's last window was closed may still be reading this row.
        backend.synchronize();
        backend.write(rowOf(id), row);
        return window;
    }

    /** The call that made each window that some rank has open, by id. */
    public Map<Integer, String> describe() {
        Map<Integer, String> calls = new TreeMap<>();
        held.forEach((id, window) -> calls.put(id, window.call));
        return calls;
    }

    /**
     * Part of a collective, in which all ranks hold the same windows and no kernel runs: maps the parts of the ranks
     * whose process is another in {@code next}. Kernels find them through tables, so graphs stay valid.
     */
    public void remap(String call, Topology next, IntPredicate replaced) {
        topology = next;
        for (Map.Entry<Integer, Held> window : held.entrySet()) {
            List<byte[]> tickets = collectives.gather(call, () -> sharing.ticketOf(window.getValue().own));
            collectives.together(call, () -> map(window.getKey(), window.getValue(), replaced, tickets::get));
        }
    }

    /** Part of a collective: releases the closed windows that no rank has open, and returns the ids still in use. */
    public BitSet releaseUnused(String call) {
        return leases.releaseUnused(call);
    }

    /** Ranks close windows when they like, so they must agree on an id that none still uses. */
    private int freeId(String call) {
        int id = releaseUnused(call).nextClearBit(0);
        if (id >= MAX_WINDOWS) {
            throw new ShuntException("rank " + bootstrap.rank() + ": " + call + " needs a window, but a communicator"
                    + " has at most " + MAX_WINDOWS + "; close some tensors, or allocate one and slice it");
        }
        return id;
    }

    private long rowOf(int id) {
        return table.address() + (long) id * bootstrap.size() * Long.BYTES;
    }

    /** The window offset of a tensor that lies inside a window, else {@link #NO_WINDOW}. Allocates nothing. */
    public synchronized long windowOffsetOf(Tensor tensor) {
        for (int i = 0; i < open.size(); i++) {
            Window window = open.get(i);
            long offset = tensor.address() - window.address();
            if (offset >= 0 && offset + tensor.bytes() <= window.bytes()) {
                return ((long) window.id() << OFFSET_BITS) | offset;
            }
        }
        return NO_WINDOW;
    }

    /**
     * For set-up: where a window offset of an intranode rank is mapped here. That rank must have its part of the window
     * open.
     */
    public long addressOf(int owner, long windowOffset) {
        return requireNonNull(lastAddresses.get((int) (windowOffset >>> OFFSET_BITS)))[owner]
                + (windowOffset & ((1L << OFFSET_BITS) - 1));
    }

    /** For host kernels: where a window offset of {@code owner} is mapped here. */
    public long resolve(int owner, long windowOffset) {
        long base = HostMemory.getLong(rowOf((int) (windowOffset >>> OFFSET_BITS)) + (long) owner * Long.BYTES);
        return base + (windowOffset & ((1L << OFFSET_BITS) - 1));
    }

    public void close() {
        openWindows().forEach(Window::close);
        leases.close();
        table.release();
    }
}
