package dev.shunt.comm.internal.nccl;

import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.far.Exchange;
import dev.shunt.comm.internal.far.Network;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.comm.internal.far.Site;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;

/** A two-sided network. Its regions are plain device memory, and each lane has a NCCL communicator. */
public final class NcclNetwork implements Network {
    private final Site site;

    NcclNetwork(Site site) {
        this.site = site;
    }

    @Override
    public String describe() {
        return "nccl (" + Nccl.load() + ")";
    }

    @Override
    public Region newRegion(String call, long bytes, Cleanup owner) {
        return site.collectives().together(call, () -> {
            long address = owner.add(site.backend().allocateBytes(bytes), Allocation::release)
                    .address();
            site.backend().fill(address, bytes, (byte) 0);
            return new Region(0, address, bytes);
        });
    }

    /** Part of a collective. */
    public Exchange newExchange(String call, Watch watch, Cleanup owner) {
        byte[] id = site.gather(call, () -> site.rank() == 0 ? NcclExchange.newId() : new byte[0])
                .get(0);
        return site.collectives().together(call, () -> new NcclExchange(site, id, watch, owner));
    }

    @Override
    public void close() {}
}
