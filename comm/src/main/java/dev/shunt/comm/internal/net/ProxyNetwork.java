package dev.shunt.comm.internal.net;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Leases;
import dev.shunt.comm.internal.memory.SleepableMemory;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DeferredFrees;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.Sizes;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** A one-sided network: kernels append to rings, and the proxy carries that out. */
public final class ProxyNetwork implements Network {
    /** Device regions are whole blocks of this size, which aligns them to pages as dma-buf requires. */
    public static final long DEVICE_BLOCK_BYTES = 2 << 20;

    private final TransportContext context;
    private final Connector connector;
    private final String description;
    private final Proxy proxy;
    private final boolean onDevice;

    // An RDMA write to a region that is gone would break the connection.
    private final Leases leases;
    private final Map<Integer, RegionMemory> memories = new TreeMap<>();
    private Transport transport;
    private int regionsMade;

    private record RegionMemory(Region region, Mapping mapping, Cleanup registration) {}

    /** Part of a collective: makes a transport to the internode peers of a context. */
    @FunctionalInterface
    public interface Connector {
        Transport connect(TransportContext context, String call);
    }

    /** Part of a collective. */
    public ProxyNetwork(TransportContext context, String call, Connector connector) {
        this.context = context;
        this.connector = connector;
        transport = connector.connect(context, call);
        leases = new Leases(context.collectives());
        description = transport.describe();
        onDevice = transport.reachesDevice();
        boolean hasCore = context.backend().isCuda()
                || 2 * context.topology().ranksOnMachine(context.rank())
                        <= Runtime.getRuntime().availableProcessors();
        proxy = new Proxy(
                transport, context.timeout(), hasCore, context.detector()::isTroubled, context.detector()::failWaits);
    }

    @Override
    public String describe() {
        return description;
    }

    @Override
    public Region newRegion(String call, long bytes, Cleanup owner) {
        return newRegion(call, bytes, false, owner);
    }

    @Override
    public Region newSignalRegion(String call, long bytes, Cleanup owner) {
        return newRegion(call, bytes, true, owner);
    }

    private Region newRegion(String call, long bytes, boolean holdsSignals, Cleanup owner) {
        leases.releaseUnused(call);
        int id = regionsMade++;
        Cleanup lease = new Cleanup();
        leases.hold(id, lease, owner);
        owner.add(() -> proxy.afterFlush(() -> {}));
        Region region = context.collectives().together(call, () -> {
            Mapping mapping = allocate(bytes);
            long address = lease.add(mapping.memory(), Allocation::release).address();
            RegionMemory memory = new RegionMemory(
                    new Region(id, address, bytes, holdsSignals), mapping, lease.add(new Cleanup(), Cleanup::close));
            memories.put(id, memory);
            lease.add(() -> memories.remove(id));
            return memory.region;
        });
        register(call, region);
        return region;
    }

    private Mapping allocate(long bytes) {
        Backend backend = context.backend();
        if (backend.isCuda() && !onDevice) {
            return Mapping.fixed(backend.allocateMapped(bytes), "");
        }
        return backend.windowMemory().allocate(onDevice ? Sizes.roundUp(bytes, DEVICE_BLOCK_BYTES) : bytes, false);
    }

    private void register(String call, Region region) {
        RegionMemory memory = requireNonNull(memories.get(region.id()));
        List<byte[]> descriptors = context.gather(call, () -> {
            memory.mapping.wake("");
            int dmaBuffer = -1;
            if (onDevice) {
                context.backend().fill(region.address(), region.bytes(), (byte) 0);
                dmaBuffer = context.backend()
                        .dmaBuffer(region.address(), memory.mapping.memory().bytes(), memory.registration);
            }
            int descriptor = dmaBuffer;
            memory.registration.add(() -> proxy.afterFlush(() -> transport.unregister(region)));
            return proxy.call(() -> transport.register(region, descriptor)).orElseThrow();
        });
        context.collectives().together(call, () -> {
            proxy.afterFlush(() -> transport.connect(region, descriptors));
            return region;
        });
    }

    @Override
    public void sleepWith(SleepableMemory sleepable, Region region, Cleanup owner) {
        RegionMemory memory = requireNonNull(memories.get(region.id()));
        SleepableMemory.Part part = new SleepableMemory.Part() {
            @Override
            public void sleep() {
                memory.registration.close(); // a card holds on to the pages that it has registered
                memory.mapping.sleep();
            }

            @Override
            public void wake(String call) {
                register(call, region);
            }
        };
        sleepable.add(part, owner);
    }

    @Override
    public Map<Integer, Long> regions(String call) {
        leases.releaseUnused(call);
        Map<Integer, Long> sizes = new TreeMap<>();
        memories.forEach((id, memory) -> sizes.put(id, memory.region.bytes()));
        return sizes;
    }

    @Override
    public void reconnect(TransportContext next, String call) {
        regionsMade = (int) context.collectives().greatest(call, regionsMade);
        Transport connected = connector.connect(next, call);
        memories.values().forEach(memory -> memory.registration.close());
        proxy.replace(connected);
        transport = connected;
        memories.values().forEach(memory -> register(call, memory.region));
    }

    @Override
    public boolean isOneSided() {
        return true;
    }

    @Override
    public Ring openRing(Backend producer, WaitGuard guard, Cleanup owner) {
        Ring ring = new Ring(producer, guard, owner);
        proxy.attach(ring);
        Runnable detach = () -> {
            try {
                producer.synchronize(); // kernels in flight have yet to append
            } finally {
                proxy.detach(ring);
            }
        };
        // In an elastic job, threads that share this GPU go on, and their kernels wait to hear that this rank has left.
        boolean peersGoOn = producer.isCuda() && context.inElasticJob();
        owner.add(peersGoOn ? () -> DeferredFrees.submit(detach) : detach);
        return ring;
    }

    @Override
    public void close() {
        proxy.close();
        leases.close();
    }
}
