package dev.shunt.comm.verbs;

import static dev.shunt.comm.verbs.VerbsErrors.check;
import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.RegionTable;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import java.util.ArrayList;
import java.util.List;

/**
 * Carries each command as one list of RDMA writes: the put, and then its signal.
 *
 * <p>Those share a peer's first queue pair, which keeps them in order. A large put is striped over all its pairs, and
 * a signal after one is held until the other pairs' writes have completed.
 */
final class VerbsTransport implements Transport {
    private static final long STRIPE_BYTES = 1 << 20;
    private static final RemoteMemory NOWHERE = new RemoteMemory(0, 0);

    private record Registration(long address, long memory, int key, List<RemoteMemory> ofRank) {}

    private final Card card;
    private final QueuePairs pairs;
    private final Cleanup resources;
    private final long mostBytes;
    private final RegionTable<Registration> regions = new RegionTable<>();

    VerbsTransport(Card card, QueuePairs pairs, Cleanup resources) {
        this.card = card;
        this.pairs = pairs;
        this.resources = resources;
        mostBytes = Math.min(STRIPE_BYTES, card.choice.port().maxMessageBytes());
    }

    @Override
    public String describe() {
        return "verbs on " + card + (pairs.hasPeers() ? "; " + pairs.path() : "");
    }

    @Override
    public boolean reachesDevice() {
        return card.bounceReason.isEmpty();
    }

    @Override
    public byte[] register(Region region, int dmaBuffer) {
        long memory = check(card.register(region, dmaBuffer), "registering " + Sizes.describe(region.bytes()));
        regions.put(
                region.id(), new Registration(region.address(), memory, Ibverbs.localKey(memory), new ArrayList<>()));
        return new RemoteMemory(region.address(), Ibverbs.remoteKey(memory)).format();
    }

    @Override
    public void connect(Region region, List<byte[]> descriptors) {
        descriptors.stream().map(RemoteMemory::parse).forEach(requireNonNull(regions.get(region.id())).ofRank::add);
    }

    @Override
    public void unregister(Region region) {
        Registration registration = regions.get(region.id());
        if (registration != null) {
            regions.remove(region.id());
            Ibverbs.deregisterMemory(registration.memory);
        }
    }

    @Override
    public boolean send(Command command) {
        int peer = command.peer;
        if (pairs.isLost(peer)) {
            return true;
        }
        while (command.bytes > mostBytes) {
            if (!post(pairs.leastBusy(peer), command, mostBytes, false)) {
                return false;
            }
        }
        int first = peer * QueuePairs.PER_PEER;
        if (pairs.isIdle(peer, 1) || !command.signals()) {
            return post(first, command, command.bytes, command.signals());
        }
        post(first, command, command.bytes, false);
        return false;
    }

    /** Posts the start of the put, and perhaps the signal. False if the pair has no room. */
    private boolean post(int id, Command command, long bytes, boolean signals) {
        if (bytes == 0 && !signals) {
            return true;
        }
        if (pairs.isFull(id)) {
            return false;
        }
        Registration own = bytes == 0 ? null : requireNonNull(regions.get(command.region));
        RemoteMemory target = own == null ? NOWHERE : own.ofRank.get(command.peer);
        RemoteMemory signal = signals
                ? requireNonNull(regions.get(command.signalRegion)).ofRank.get(command.peer)
                : NOWHERE;
        pairs.posted(
                id,
                Ibverbs.post(
                        pairs.pair(id),
                        id,
                        own == null ? 0 : own.address + command.source,
                        (int) bytes,
                        own == null ? 0 : own.key,
                        target.address() + command.offset,
                        target.key(),
                        signals ? signal.address() + command.signalOffset : 0,
                        signal.key(),
                        command.value));
        command.advance(bytes);
        return true;
    }

    @Override
    public boolean progress() {
        return pairs.poll();
    }

    @Override
    public boolean isIdle() {
        return pairs.isIdle();
    }

    @Override
    public void close() {
        regions.values().forEach(registration -> Ibverbs.deregisterMemory(registration.memory));
        resources.close();
    }
}
