package dev.shunt.comm.verbs;

import static dev.shunt.comm.verbs.VerbsErrors.check;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.ObjIntConsumer;
import org.jspecify.annotations.Nullable;

/**
 * A rank's reliable queue pairs, with the lists that each has in flight. A pair's id is {@code peer * PER_PEER + n}.
 */
final class QueuePairs {
    static final int PER_PEER = 2;

    private static final int MOST_LISTS = 32;
    private static final int REQUESTS_PER_LIST = 2;
    private static final long EVENT_PERIOD_NS = 50_000_000;

    private final Card card;
    private final List<Integer> peers;
    private final List<Endpoint> endpoints;
    private final long completions;
    private final long results;
    private final long[] pairs;
    private final int[] outstanding;
    // By peer: why it cannot be reached.
    private final @Nullable String[] losses;
    private ObjIntConsumer<String> onLoss = (why, peer) -> {};
    private int allOutstanding;
    private long lastEventsNs = System.nanoTime();

    /** {@code endpoints} are by rank. */
    QueuePairs(Card card, List<Integer> peers, List<Endpoint> endpoints, Cleanup owner) {
        this.card = card;
        this.peers = peers;
        this.endpoints = endpoints;
        pairs = new long[endpoints.size() * PER_PEER];
        outstanding = new int[pairs.length];
        losses = new String[endpoints.size()];
        results = NativeHeap.scratch(2L * Long.BYTES * Ibverbs.MOST_COMPLETIONS, owner)
                .address();
        check(Ibverbs.watchEvents(card.context), "watching the card's events");
        int depth = MOST_LISTS * REQUESTS_PER_LIST;
        completions = owner.add(
                check(
                        Ibverbs.createCompletionQueue(card.context, Math.max(1, peers.size()) * PER_PEER * depth),
                        "ibv_create_cq"),
                Ibverbs::destroyCompletionQueue);
        for (int peer : peers) {
            for (int id = peer * PER_PEER; id < (peer + 1) * PER_PEER; id++) {
                pairs[id] = owner.add(
                        check(Ibverbs.createQueuePair(card.domain, completions, depth, id), "ibv_create_qp"),
                        Ibverbs::destroyQueuePair);
            }
        }
    }

    /** By id, for the peers. */
    byte[] numbers() {
        ByteBuffer numbers = ByteBuffer.allocate(pairs.length * Integer.BYTES);
        Arrays.stream(pairs).forEach(pair -> numbers.putInt(pair == 0 ? 0 : Ibverbs.queuePairNumber(pair)));
        return numbers.array();
    }

    /** Takes every rank's {@link #numbers}. */
    void connect(int rank, List<byte[]> numbers, Settings settings) {
        for (int peer : peers) {
            int[] path = FabricPath.between(card.choice, endpoints.get(peer), settings)
                    .fields();
            for (int pair = 0; pair < PER_PEER; pair++) {
                int number = ByteBuffer.wrap(numbers.get(peer)).getInt((rank * PER_PEER + pair) * Integer.BYTES);
                check(
                        Ibverbs.connectQueuePair(
                                pairs[peer * PER_PEER + pair],
                                path,
                                number,
                                endpoints.get(peer).gid().bytes()),
                        "connecting " + between(peer));
            }
        }
    }

    /** Writes a word on every pair, so that a bad route fails now, when another transport can still be tried. */
    void test(List<RemoteMemory> words, Duration patience) {
        for (int peer : peers) {
            for (int id = peer * PER_PEER; id < (peer + 1) * PER_PEER; id++) {
                posted(
                        id,
                        Ibverbs.post(
                                pairs[id],
                                id,
                                0,
                                0,
                                0,
                                0,
                                0,
                                words.get(peer).address(),
                                words.get(peer).key(),
                                1));
            }
        }
        long startNs = System.nanoTime();
        while (!isIdle() && Deadline.pause(startNs, patience.toNanos())) {
            poll();
        }
        poll();
        for (int peer : peers) {
            if (losses[peer] != null || !isIdle(peer, 0)) {
                throw new ShuntException(Objects.requireNonNullElse(
                                losses[peer],
                                "an RDMA write from " + between(peer) + " had no answer in "
                                        + Deadline.describe(patience))
                        + "; check the route, NCCL_IB_HCA, NCCL_IB_GID_INDEX and NCCL_IB_TC");
            }
        }
    }

    void reportLossesTo(ObjIntConsumer<String> listener) {
        onLoss = listener;
    }

    /** In an elastic job there may be none yet. */
    boolean hasPeers() {
        return !peers.isEmpty();
    }

    /** What the card has for the first peer. */
    FabricPath path() {
        return FabricPath.of(pairs[peers.get(0) * PER_PEER]);
    }

    long pair(int id) {
        return pairs[id];
    }

    /** The id of the peer's pair that has the least in flight. */
    int leastBusy(int peer) {
        int best = peer * PER_PEER;
        for (int id = best + 1; id < (peer + 1) * PER_PEER; id++) {
            best = outstanding[id] < outstanding[best] ? id : best;
        }
        return best;
    }

    boolean isFull(int id) {
        return outstanding[id] == MOST_LISTS;
    }

    boolean isLost(int peer) {
        return losses[peer] != null || pairs[peer * PER_PEER] == 0;
    }

    boolean isIdle() {
        return allOutstanding == 0;
    }

    /** Whether the peer's pairs, from this one on, have nothing in flight. */
    boolean isIdle(int peer, int firstPair) {
        for (int id = peer * PER_PEER + firstPair; id < (peer + 1) * PER_PEER; id++) {
            if (outstanding[id] > 0) {
                return false;
            }
        }
        return true;
    }

    /** Takes the result of {@link Ibverbs#post}. */
    void posted(int id, int result) {
        if (result < 0) {
            check(result, "posting a write to rank " + id / PER_PEER);
        }
        outstanding[id]++;
        allOutstanding++;
    }

    /** Says whether anything completed. */
    boolean poll() {
        if (System.nanoTime() - lastEventsNs > EVENT_PERIOD_NS) {
            lastEventsNs = System.nanoTime();
            takeEvents();
        }
        long count = isIdle() ? 0 : check(Ibverbs.poll(completions, results), "ibv_poll_cq");
        for (long entry = results; entry < results + count * 2 * Long.BYTES; entry += 2 * Long.BYTES) {
            int id = (int) HostMemory.getLong(entry);
            int status = (int) HostMemory.getLong(entry + Long.BYTES);
            if (status != 0) {
                lose(Math.max(id, ~id) / PER_PEER, Ibverbs.statusText(status) + " (status " + status + ")");
            }
            if (id >= 0) {
                outstanding[id]--;
                allOutstanding--;
            }
        }
        return count > 0;
    }

    private void takeEvents() {
        for (long event = Ibverbs.nextEvent(card.context); event >= 0; event = Ibverbs.nextEvent(card.context)) {
            int type = (int) event & 0xff;
            String report = card.choice.port().name() + " reports " + Ibverbs.eventText(type);
            switch (AsyncEvent.of(type)) {
                case CARD_FAILED -> throw new ShuntException("the RDMA card has failed: " + report + "; see dmesg");
                case PAIR_FAILED -> lose((int) (event >>> Byte.SIZE) / PER_PEER, report);
                case PORT_DOWN -> System.getLogger("dev.shunt").log(Level.WARNING, report + ": a link is down");
                case HARMLESS -> System.getLogger("dev.shunt").log(Level.DEBUG, report);
            }
        }
    }

    private void lose(int peer, String cause) {
        if (losses[peer] == null) {
            String why = "an RDMA write from " + between(peer) + " failed: " + cause;
            losses[peer] = why;
            onLoss.accept(why + "; it has died, or cannot be reached from there", peer);
        }
    }

    private String between(int peer) {
        return card.choice + " to rank " + peer + " at " + endpoints.get(peer).name();
    }
}
