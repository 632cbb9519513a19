package dev.shunt.comm.verbs;

import static dev.shunt.comm.verbs.VerbsErrors.check;
import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.RegionTable;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;

/**
 * Carries puts and signals as RDMA writes on reliable queue pairs.
 *
 * <p>Signals and small puts share a peer's first pair, which keeps them in order. Large puts are striped over all
 * pairs, and a signal after one is held until the other pairs' writes have completed.
 *
 * <pre>
 * address:     | LID (4) | MTU (4) | GID (16) | numbers of the pairs [rank][pair] (4 each) |
 * descriptor:  | a region's address (8) | its key (4) |
 * </pre>
 */
final class VerbsTransport implements Transport {
    private static final int PAIRS = 2;
    private static final int DEPTH = 64;
    private static final long STRIPE_BYTES = 1 << 20;
    private static final int GID_BYTES = 16;

    private final Card card;
    private final TransportContext context;
    private final Cleanup resources;
    private final long completions;
    private final long results;
    private final RegionTable<Registration> regions = new RegionTable<>();

    // By peer * PAIRS + pair, which is also each request's id.
    private final long[] pairs;
    private final int[] outstanding;
    private final boolean[] lost;
    private int allOutstanding;

    VerbsTransport(Card card, TransportContext context, Cleanup resources) {
        this.card = card;
        this.context = context;
        this.resources = resources;
        pairs = new long[context.size() * PAIRS];
        outstanding = new int[pairs.length];
        lost = new boolean[context.size()];
        results = resources
                .add(NativeHeap.allocate(2L * Long.BYTES * Ibverbs.MOST_COMPLETIONS), Allocation::release)
                .address();
        int entries = Math.max(1, context.internodePeers().size()) * PAIRS * DEPTH;
        completions = resources.add(
                check(Ibverbs.createCompletionQueue(card.context, entries), "ibv_create_cq"),
                Ibverbs::destroyCompletionQueue);
        for (int peer : context.internodePeers()) {
            for (int id = peer * PAIRS; id < (peer + 1) * PAIRS; id++) {
                pairs[id] = resources.add(
                        check(Ibverbs.createQueuePair(card.domain, completions, DEPTH), "ibv_create_qp"),
                        Ibverbs::destroyQueuePair);
            }
        }
    }

    /** What peers need in order to connect. */
    byte[] address() {
        Port port = card.choice.port();
        ByteBuffer address = ByteBuffer.allocate(2 * Integer.BYTES + GID_BYTES + pairs.length * Integer.BYTES);
        address.putInt(port.lid())
                .putInt(port.mtu())
                .put(HexFormat.of().parseHex(card.choice.gid().hex()));
        Arrays.stream(pairs).forEach(pair -> address.putInt(pair == 0 ? 0 : Ibverbs.queuePairNumber(pair)));
        return address.array();
    }

    /** Takes every rank's {@link #address}. */
    VerbsTransport connectTo(List<byte[]> addresses) {
        Port port = card.choice.port();
        for (int peer : context.internodePeers()) {
            ByteBuffer theirs = ByteBuffer.wrap(addresses.get(peer));
            int lid = theirs.getInt();
            int mtu = Math.min(port.mtu(), theirs.getInt());
            byte[] gid = new byte[GID_BYTES];
            theirs.get(gid);
            int gidIndex = port.ethernet() || lid == 0 ? card.choice.gid().index() : -1;
            for (int pair = 0; pair < PAIRS; pair++) {
                int number = theirs.getInt(theirs.position() + (context.rank() * PAIRS + pair) * Integer.BYTES);
                check(
                        Ibverbs.connectQueuePair(
                                pairs[peer * PAIRS + pair], port.number(), mtu, gidIndex, number, lid, gid),
                        "connecting " + card.choice + " to rank " + peer);
            }
        }
        return this;
    }

    @Override
    public String describe() {
        return "verbs on " + card;
    }

    @Override
    public boolean reachesDevice() {
        return card.bounceReason.isEmpty();
    }

    @Override
    public byte[] register(Region region, int dmaBuffer) {
        long memory = check(
                card.register(region.address(), region.bytes(), dmaBuffer),
                "registering " + Sizes.describe(region.bytes()));
        regions.put(region.id(), new Registration(region.address(), memory, context.size()));
        return ByteBuffer.allocate(Long.BYTES + Integer.BYTES)
                .putLong(region.address())
                .putInt(Ibverbs.remoteKey(memory))
                .array();
    }

    @Override
    public void connect(Region region, List<byte[]> descriptors) {
        Registration registration = requireNonNull(regions.get(region.id()));
        for (int peer : context.internodePeers()) {
            ByteBuffer theirs = ByteBuffer.wrap(descriptors.get(peer));
            registration.addresses[peer] = theirs.getLong();
            registration.keys[peer] = theirs.getInt();
        }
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
    public long put(int peer, int region, long offset, long source, long bytes) {
        if (lost[peer]) {
            return bytes;
        }
        Registration own = requireNonNull(regions.get(region));
        int id = peer * PAIRS;
        for (int other = id + 1; bytes > STRIPE_BYTES && other < (peer + 1) * PAIRS; other++) {
            id = outstanding[other] < outstanding[id] ? other : id;
        }
        if (outstanding[id] == DEPTH) {
            return 0;
        }
        int taken =
                (int) Math.min(Math.min(bytes, STRIPE_BYTES), card.choice.port().maxMessageBytes());
        posted(
                id,
                Ibverbs.write(
                        pairs[id],
                        id,
                        own.address + source,
                        taken,
                        own.key,
                        own.addresses[peer] + offset,
                        own.keys[peer]));
        return taken;
    }

    @Override
    public boolean signal(int peer, int region, long offset, long value) {
        if (lost[peer]) {
            return true;
        }
        int id = peer * PAIRS;
        for (int other = id + 1; other < id + PAIRS; other++) {
            if (outstanding[other] > 0) {
                return false;
            }
        }
        if (outstanding[id] == DEPTH) {
            return false;
        }
        Registration own = requireNonNull(regions.get(region));
        posted(id, Ibverbs.writeWord(pairs[id], id, value, own.addresses[peer] + offset, own.keys[peer]));
        return true;
    }

    private void posted(int id, int result) {
        if (result < 0) {
            check(result, "posting a write to rank " + id / PAIRS);
        }
        outstanding[id]++;
        allOutstanding++;
    }

    @Override
    public boolean progress() {
        long count = allOutstanding == 0 ? 0 : check(Ibverbs.poll(completions, results), "ibv_poll_cq");
        for (long entry = results; entry < results + count * 2 * Long.BYTES; entry += 2 * Long.BYTES) {
            int id = (int) HostMemory.getLong(entry);
            int status = (int) HostMemory.getLong(entry + Long.BYTES);
            if (status != 0 && !lost[id / PAIRS]) {
                lost[id / PAIRS] = true;
                context.detector()
                        .suspect(
                                id / PAIRS,
                                "an RDMA write from " + card.choice + " to rank " + id / PAIRS + " failed: "
                                        + Ibverbs.statusText(status) + " (status " + status
                                        + "); it has died, or cannot be reached from there");
            }
            outstanding[id]--;
            allOutstanding--;
        }
        return count > 0;
    }

    @Override
    public boolean isIdle() {
        return allOutstanding == 0;
    }

    @Override
    public void close() {
        regions.values().forEach(registration -> Ibverbs.deregisterMemory(registration.memory));
        resources.close();
    }

    private static final class Registration {
        final long address;
        final long memory;
        final int key;

        // Of the peers' parts.
        final long[] addresses;
        final int[] keys;

        Registration(long address, long memory, int ranks) {
            this.address = address;
            this.memory = memory;
            key = Ibverbs.localKey(memory);
            addresses = new long[ranks];
            keys = new int[ranks];
        }
    }
}
