package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.ep.config.Overflow;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.host.HostRouter;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.ht.layout.StagingLayout;
import dev.shunt.ep.kernels.internal.placement.Route;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** The host kernel of {@code ht/route.cuh}. */
final class HostRoute extends HostHtStep {
    static final int COUNT_TOKENS = 0;
    static final int SUM_CHUNKS = 1;
    static final int EXPORT_METADATA = 2;
    static final int RELAY_METADATA = 3;
    static final int PLAN_ROWS = 4;
    static final int WRITE_RECORDS = 5;

    static final List<Fact> FACTS = facts();

    private final HostMetadata allMetadata;
    private final HostRouter router;
    private final HostPlanner planner;
    private final long noTokens;
    private final long[] metadataOf;
    // What an absent source is taken to have sent.
    private final ByteBuffer emptyMetadata;
    private final int[] histogram;
    private final int[] lastToken;

    HostRoute(Binding binding, HtLayout layout) {
        super(binding, layout, layout.geometry().plainRows());
        allMetadata = HostMetadata.of(layout);
        emptyMetadata = ByteBuffer.allocateDirect(geometry.config().masking() ? (int) allMetadata.bytes(0) : 1);
        router = new HostRouter(geometry, binding.placement()::routeOf);
        noTokens = NativeHeap.addressOf(emptyMetadata);
        HostMemory.prepare(noTokens, emptyMetadata.capacity());
        metadataOf = new long[geometry.ranks()];
        planner = new HostPlanner(layout, plan, rank, metadataOf, paths);
        histogram = new int[StagingLayout.buckets(geometry)];
        lastToken = new int[histogram.length];
    }

    private static List<Fact> facts() {
        List<Fact> facts = new ArrayList<>(StagingLayout.ROUTING_ENTRY.facts());
        facts.add(new Fact("shunt::ht::Metadata::kCountsOffset", StagingLayout.COUNTS_OFFSET));
        facts.add(new Fact("shunt::ht::kExportMetadata", EXPORT_METADATA));
        facts.add(new Fact("shunt::ht::kWriteRecords", WRITE_RECORDS));
        return facts;
    }

    @Override
    void work(ByteBuffer arguments) {
        for (int source = 0; source < metadataOf.length; source++) {
            metadataOf[source] = isAbsent(source)
                    ? noTokens
                    : staged(paths.forwarderHere[source], paths.channelHere[source] * staging.metadataBytes());
        }
        switch (arguments.getInt(Arguments.FROM_TICK)) {
            case COUNT_TOKENS -> count(arguments);
            case SUM_CHUNKS -> signals.raiseReady(epoch, operation, header); // one thread sums as it counts
            case EXPORT_METADATA -> export();
            case RELAY_METADATA -> relay();
            case PLAN_ROWS -> planRows();
            default -> planner.writeRecords();
        }
    }

    @Override
    boolean usesPlan() {
        return false;
    }

    @Override
    void giveUp(ByteBuffer arguments) {
        HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_TOTAL), 0);
        HostMemory.fill(
                plan.word(layout.plan().counts(), 0),
                layout.plan().starts() - layout.plan().counts(),
                (byte) 0);
    }

    private void count(ByteBuffer arguments) {
        long metadata = metadataOf[rank];
        HostMemory.putInt(metadata, batch);
        Arrays.fill(histogram, 0);
        Arrays.fill(lastToken, -1);
        for (int chunk = 0; chunk <= chunking.count(); chunk++) {
            for (int bucket = 0; bucket < histogram.length; bucket++) {
                HostMemory.putInt(allMetadata.count(metadata, bucket, chunk), histogram[bucket]);
            }
            for (int offset = 0; offset < chunking.tokensIn(chunk, batch); offset++) {
                int token = chunk * chunking.tokens() + offset;
                router.read(Arguments.TOP_K, arguments, token, binding.guard(), operation);
                for (int k = 0; k < topK; k++) {
                    routingEntry(allMetadata.routingEntry(metadata, token, k), token, k);
                }
            }
        }
    }

    private void routingEntry(long routingEntry, int token, int k) {
        int route = router.route(k);
        HostMemory.putInt(routingEntry + StagingLayout.ROUTING_ENTRY_ROUTE, route);
        HostMemory.putFloat(routingEntry + StagingLayout.ROUTING_ENTRY_WEIGHT, router.weight(k));
        HostMemory.putShort(routingEntry + StagingLayout.ROUTING_ENTRY_FIRST, (short) router.first(k));
        if (route != Route.NONE) {
            number(routingEntry + StagingLayout.ROUTING_ENTRY_IN_EXPERT, allMetadata.expertBucket(route), token);
            number(
                    routingEntry + StagingLayout.ROUTING_ENTRY_IN_RANK,
                    allMetadata.rankBucket(Route.rank(route)),
                    token);
            number(routingEntry + StagingLayout.ROUTING_ENTRY_IN_NODE, allMetadata.nodeBucket(nodeOf(route)), token);
        }
    }

    /** Counts a token in a bucket, once, and writes how many of its chunk came before it. */
    private void number(long address, int bucket, int token) {
        if (lastToken[bucket] != token) {
            lastToken[bucket] = token;
            histogram[bucket]++;
        }
        int beforeChunk = allMetadata.before(metadataOf[rank], bucket, token / chunking.tokens());
        HostMemory.putShort(address, (short) (histogram[bucket] - 1 - beforeChunk));
    }

    private void export() {
        HostMemory.copy(metadataOf[rank], netSendBuffer(0), allMetadata.bytes(batch));
        putToForwarders(allMetadata.bytes(batch));
    }

    private void relay() {
        if (!signals.awaitReady(epoch, operation) || !awaitOthers(sources, SignalLayout.FILLED, 1)) {
            return;
        }
        for (int channel = 1; channel < sources.length; channel++) {
            if (isAbsent(sources[channel])) {
                continue;
            }
            long bytes = allMetadata.bytes(allMetadata.batch(netReceiveBuffer(channel)));
            HostMemory.copy(netReceiveBuffer(channel), metadataOf[sources[channel]], bytes);
        }
        tellOthers(localPeers, SignalLayout.FILLED, 1);
    }

    private void planRows() {
        if (!(layout.multiNode()
                ? awaitOthers(localPeers, SignalLayout.FILLED, 1)
                : signals.awaitReady(epoch, operation))) {
            return;
        }
        int total = planner.planRows();
        if (total > geometry.rowLimit() && geometry.handle().overflow() == Overflow.FAIL) {
            binding.guard().reportInput(new Fault(Fault.Kind.OVERFLOW, operation, 0, total, geometry.rowLimit()));
        }
    }
}
