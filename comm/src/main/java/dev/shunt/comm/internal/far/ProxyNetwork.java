package dev.shunt.comm.internal.far;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.Watch;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** A one-sided network: kernels append to rings, and the proxy carries that out. */
public final class ProxyNetwork implements Network {
    /** Device regions are whole blocks of this size, which aligns them to pages as dma-buf requires. */
    public static final long DEVICE_BLOCK_BYTES = 2 << 20;

    private final Site site;
    private final Transport transport;
    private final String description;
    private final Proxy proxy;
    private final boolean onDevice;
    private final BitSet open = new BitSet();

    // A region stays until every rank has closed it: an RDMA write to one that is gone breaks the connection.
    private final Map<Integer, Cleanup> held = new HashMap<>();
    private int regionsMade;

    public ProxyNetwork(Site site, Transport transport, Consumer<String> onFailure) {
        this.site = site;
        this.transport = transport;
        description = transport.describe();
        onDevice = transport.reachesDevice();
        proxy = new Proxy(transport, site.timeout(), onFailure);
    }

    @Override
    public String describe() {
        return description;
    }

    @Override
    public Region newRegion(String call, long bytes, Cleanup owner) {
        releaseUnused(call);
        int id = regionsMade++;
        Cleanup memory = new Cleanup();
        held.put(id, memory);
        open.set(id);
        owner.add(() -> proxy.afterFlush(() -> {}));
        owner.add(() -> open.clear(id));

        long size = onDevice ? Sizes.roundUp(bytes, DEVICE_BLOCK_BYTES) : bytes;
        Region region = site.collectives().together(call, () -> new Region(id, allocate(size, memory), bytes));
        List<byte[]> descriptors = site.gather(call, () -> {
            int dmaBuffer = onDevice ? site.backend().dmaBuffer(region.address(), size, memory) : -1;
            memory.add(() -> proxy.afterFlush(() -> transport.unregister(region)));
            return proxy.call(() -> transport.register(region, dmaBuffer)).orElseThrow();
        });
        return site.collectives().together(call, () -> {
            proxy.afterFlush(() -> transport.connect(region, descriptors));
            return region;
        });
    }

    private long allocate(long bytes, Cleanup owner) {
        Backend backend = site.backend();
        if (!onDevice) {
            return owner.add(backend.allocateMapped(bytes), Allocation::release).address();
        }
        long address =
                owner.add(backend.allocateBytes(bytes), Allocation::release).address();
        backend.fill(address, bytes, (byte) 0);
        return address;
    }

    private void releaseUnused(String call) {
        BitSet used = new BitSet();
        site.gather(call, open::toByteArray).forEach(theirs -> used.or(BitSet.valueOf(theirs)));
        for (int id : List.copyOf(held.keySet())) {
            if (!used.get(id)) {
                requireNonNull(held.remove(id)).close();
            }
        }
    }

    /** A ring for one lane, which is drained until {@code owner} is cleaned up. */
    public Ring newRing(Backend producer, Watch watch, Cleanup owner) {
        Ring ring = new Ring(producer, watch, owner);
        proxy.attach(ring);
        owner.add(() -> proxy.detach(ring));
        owner.add(producer::synchronize); // kernels in flight have yet to append
        return ring;
    }

    @Override
    public void close() {
        proxy.close();
        held.values().forEach(Cleanup::close);
    }
}
