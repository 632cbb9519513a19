package dev.shunt.comm.internal.far;

import dev.shunt.comm.internal.Watch;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import java.util.List;
import java.util.function.Consumer;

/** A one-sided network: kernels append to rings, and the proxy carries that out. Its regions are pinned host memory. */
public final class ProxyNetwork implements Network {
    private final Site site;
    private final Transport transport;
    private final String description;
    private final Proxy proxy;
    private int regionsMade;

    public ProxyNetwork(Site site, Transport transport, Consumer<String> onFailure) {
        this.site = site;
        this.transport = transport;
        description = transport.describe();
        proxy = new Proxy(transport, site.timeout(), onFailure);
    }

    @Override
    public String describe() {
        return description;
    }

    @Override
    public Region newRegion(String call, long bytes, Cleanup owner) {
        int id = regionsMade++;
        Region region = site.collectives().together(call, () -> {
            Allocation memory = owner.add(site.backend().allocateMapped(bytes), Allocation::release);
            return new Region(id, memory.address(), bytes);
        });
        owner.add(() -> proxy.afterFlush(() -> transport.unregister(region)));
        List<byte[]> descriptors = site.gather(call, () -> proxy.call(() -> transport.register(region)).orElseThrow());
        return site.collectives().together(call, () -> proxy.call(() -> {
                    transport.connect(region, descriptors);
                    return region;
                })
                .orElseThrow());
    }

    /** A ring for one lane, which is drained until {@code owner} is cleaned up. */
    public Ring newRing(Watch watch, Cleanup owner) {
        Ring ring = new Ring(site.backend(), watch, owner);
        proxy.attach(ring);
        owner.add(() -> proxy.detach(ring));
        owner.add(site.backend()::synchronize); // kernels in flight have yet to append
        return ring;
    }

    @Override
    public void close() {
        proxy.close();
    }
}
