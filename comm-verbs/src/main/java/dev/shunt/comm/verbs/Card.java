package dev.shunt.comm.verbs;

import static dev.shunt.comm.verbs.VerbsErrors.check;

import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.util.Optional;

/** An open RDMA card, with its protection domain. */
final class Card {
    final PortChoice choice;
    final long context;
    final long domain;

    /** Why rows bounce through host memory; empty with GPUDirect. */
    final Optional<String> bounceReason;

    Card(PortChoice choice, Backend backend, Cleanup owner) {
        this.choice = choice;
        context = owner.add(
                check(Ibverbs.openDevice(choice.port().device()), "opening " + choice.port()), Ibverbs::closeDevice);
        domain = owner.add(check(Ibverbs.createDomain(context), "ibv_alloc_pd"), Ibverbs::destroyDomain);
        bounceReason = backend.gpuDirectObstacle().or(() -> tryDeviceMemory(backend));
    }

    /** By dma-buf if there is a descriptor and the card takes it; else by address, which GPUs need peer memory for. */
    long register(long address, long bytes, int dmaBuffer) {
        long memory = dmaBuffer < 0 ? -1 : Ibverbs.registerMemory(domain, address, bytes, dmaBuffer);
        return memory > 0 ? memory : Ibverbs.registerMemory(domain, address, bytes, -1);
    }

    private Optional<String> tryDeviceMemory(Backend backend) {
        try (Cleanup cleanup = new Cleanup()) {
            long bytes = ProxyNetwork.DEVICE_BLOCK_BYTES;
            long address = cleanup.add(backend.allocateBytes(bytes), Allocation::release)
                    .address();
            long memory = register(address, bytes, backend.dmaBuffer(address, bytes, cleanup));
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
