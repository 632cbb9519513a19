package dev.shunt.comm.verbs;

import static dev.shunt.comm.verbs.VerbsErrors.check;

import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.environment.Settings;
import java.util.Optional;

/** An open RDMA card, with its protection domain. */
final class Card {
    final PortChoice choice;
    final long context;
    final long domain;

    /** Why rows bounce through host memory; empty with GPUDirect. */
    final Optional<String> bounceReason;

    private final boolean relaxesData;

    Card(PortChoice choice, Backend backend, Settings settings, Cleanup owner) {
        relaxesData = settings.allows("NCCL_IB_PCI_RELAXED_ORDERING");
        this.choice = choice;
        context = owner.add(
                check(Ibverbs.openDevice(choice.port().device()), "opening " + choice.port()), Ibverbs::closeDevice);
        domain = owner.add(check(Ibverbs.createDomain(context), "ibv_alloc_pd"), Ibverbs::destroyDomain);
        bounceReason = backend.gpuDirectObstacle()
                .or(() -> GpuDirectLevel.obstacle(
                        PciTree.of(backend).distanceTo(choice.port()), backend.isCoherentWithHost(), settings))
                .or(() -> tryDeviceMemory(backend));
    }

    /** By dma-buf if there is a descriptor and the card takes it; else by address, which GPUs need peer memory for. */
    long register(Region region, int dmaBuffer) {
        // Relaxed writes may land in any order, but a strict one, as a signal's is, cannot pass them.
        boolean relaxed = relaxesData && !region.holdsSignals();
        long memory = dmaBuffer < 0
                ? -1
                : Ibverbs.registerMemory(domain, region.address(), region.bytes(), dmaBuffer, relaxed);
        return memory > 0 ? memory : Ibverbs.registerMemory(domain, region.address(), region.bytes(), -1, relaxed);
    }

    private Optional<String> tryDeviceMemory(Backend backend) {
        try (Cleanup cleanup = new Cleanup()) {
            long bytes = ProxyNetwork.DEVICE_BLOCK_BYTES;
            long address = cleanup.add(
                            backend.windowMemory().allocate(bytes, false).memory(), Allocation::release)
                    .address();
            long memory = register(new Region(0, address, bytes, false), backend.dmaBuffer(address, bytes, cleanup));
            if (memory < 0) {
                return Optional.of("the card cannot register GPU memory; load nvidia-peermem, or use the open driver");
            }
            Ibverbs.deregisterMemory(memory);
            return Optional.empty();
        }
    }

    @Override
    public String toString() {
        return choice
                + bounceReason
                        .map(reason -> ", through host memory since " + reason)
                        .orElse(", with GPUDirect");
    }
}
