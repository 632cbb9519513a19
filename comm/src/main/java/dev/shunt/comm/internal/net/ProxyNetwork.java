package dev.shunt.comm.internal.net;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Leases;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import java.util.List;

/** A one-sided network: kernels append to rings, and the proxy carries that out. */
public final class ProxyNetwork implements Network {
    /** Device regions are whole blocks of this size, which aligns them to pages as dma-buf requires. */
    public static final long DEVICE_BLOCK_BYTES = 2 << 20;

    private final TransportContext context;
    private final Transport transport;
    private final String description;
    private final Proxy proxy;
    private final boolean onDevice;

    // An RDMA write to a region that is gone would break the connection.
    private final Leases leases;
    private int regionsMade;

    public ProxyNetwork(TransportContext context, Transport transport) {
        this.context = context;
        this.transport = transport;
        leases = new Leases(context.collectives());
        description = transport.describe();
        onDevice = transport.reachesDevice();
        proxy = new Proxy(transport, context.timeout(), context.detector()::isTroubled, context.detector()::failWaits);
    }

    @Override
    public String describe() {
        return description;
    }

    @Override
    public Region newRegion(String call, long bytes, Cleanup owner) {
        leases.releaseUnused(call);
        int id = regionsMade++;
        Cleanup memory = new Cleanup();
        leases.hold(id, memory, owner);
        owner.add(() -> proxy.afterFlush(() -> {}));

        long size = onDevice ? Sizes.roundUp(bytes, DEVICE_BLOCK_BYTES) : bytes;
        Region region = context.collectives().together(call, () -> new Region(id, allocate(size, memory), bytes));
        List<byte[]> descriptors = context.gather(call, () -> {
            int dmaBuffer = onDevice ? context.backend().dmaBuffer(region.address(), size, memory) : -1;
            memory.add(() -> proxy.afterFlush(() -> transport.unregister(region)));
            return proxy.call(() -> transport.register(region, dmaBuffer)).orElseThrow();
        });
        return context.collectives().together(call, () -> {
            proxy.afterFlush(() -> transport.connect(region, descriptors));
            return region;
        });
    }

    private long allocate(long bytes, Cleanup owner) {
        Backend backend = context.backend();
        if (!onDevice) {
            return owner.add(backend.allocateMapped(bytes), Allocation::release).address();
        }
        long address =
                owner.add(backend.allocateBytes(bytes), Allocation::release).address();
        backend.fill(address, bytes, (byte) 0);
        return address;
    }

    @Override
    public boolean isOneSided() {
        return true;
    }

    @Override
    public Ring openRing(Backend producer, WaitGuard guard, Cleanup owner) {
        Ring ring = new Ring(producer, guard, owner);
        proxy.attach(ring);
        owner.add(() -> proxy.detach(ring));
        owner.add(producer::synchronize); // kernels in flight have yet to append
        return ring;
    }

    @Override
    public void close() {
        proxy.close();
        leases.close();
    }
}
