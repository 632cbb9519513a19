package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.config.Overflow;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.host.HostRouter;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** The host's twin of {@code ht/route.cuh}. */
final class HostRoute extends HostHtStep {
    static final int COUNT_TOKENS = 0;
    static final int SUM_CHUNKS = 1;
    static final int EXPORT_MANIFEST = 2;
    static final int RELAY_MANIFESTS = 3;
    static final int PLAN_ROWS = 4;
    static final int FILE_VISITS = 5;

    static final List<Fact> FACTS = facts();

    private final HostMetadata manifests;
    private final HostRouter router;
    private final HostPlanner planner;
    private final int[] streamHere;
    private final long[] manifestOf;
    private final int[] tally;
    private final int[] lastToken;

    HostRoute(Binding binding, HtLayout scheme) {
        super(binding, scheme, scheme.geometry().plainRows());
        manifests = HostMetadata.of(scheme);
        router = new HostRouter(geometry);
        streamHere = IntStream.range(0, geometry.ranks())
                .map(source -> rails.streamOf(source, node))
                .toArray();
        manifestOf = new long[geometry.ranks()];
        planner = new HostPlanner(scheme, plan, rank, manifestOf, streamHere);
        tally = new int[StagingLayout.buckets(geometry)];
        lastToken = new int[tally.length];
    }

    private static List<Fact> facts() {
        List<Fact> facts = new ArrayList<>(StagingLayout.CLAIM.facts());
        facts.add(new Fact("shunt::ht::Manifest::kCountsOffset", StagingLayout.COUNTS_OFFSET));
        facts.add(new Fact("shunt::ht::kExportManifest", EXPORT_MANIFEST));
        facts.add(new Fact("shunt::ht::kFileVisits", FILE_VISITS));
        return facts;
    }

    @Override
    void work(ByteBuffer arguments) {
        for (int source = 0; source < manifestOf.length; source++) {
            manifestOf[source] = staged(rails.agentOf(source, node), streamHere[source] * staging.manifestBytes());
        }
        switch (arguments.getInt(Arguments.FROM_TICK)) {
            case COUNT_TOKENS -> count(arguments);
            case SUM_CHUNKS -> binding.signals().raiseReady(epoch, operation, note); // one thread sums as it counts
            case EXPORT_MANIFEST -> export();
            case RELAY_MANIFESTS -> relay();
            case PLAN_ROWS -> planRows();
            default -> planner.fileVisits();
        }
    }

    @Override
    void giveUp(ByteBuffer arguments) {
        HostMemory.putInt(plan.summary(PlanLayout.SUMMARY_TOTAL), 0);
        HostMemory.fill(plan.word(scheme.plan().counts(), 0), 3 * scheme.plan().countsBytes(), (byte) 0);
    }

    private void count(ByteBuffer arguments) {
        long manifest = manifestOf[rank];
        HostMemory.putInt(manifest, batch);
        Arrays.fill(tally, 0);
        Arrays.fill(lastToken, -1);
        for (int chunk = 0; chunk <= chunking.count(); chunk++) {
            for (int bucket = 0; bucket < tally.length; bucket++) {
                HostMemory.putInt(manifests.count(manifest, bucket, chunk), tally[bucket]);
            }
            for (int offset = 0; offset < chunking.tokensIn(chunk, batch); offset++) {
                int token = chunk * chunking.tokens() + offset;
                router.read(Arguments.TOP_K, arguments, token, binding.watch(), operation);
                for (int k = 0; k < topK; k++) {
                    claim(manifests.claim(manifest, token, k), token, k);
                }
            }
        }
    }

    private void claim(long claim, int token, int k) {
        int route = router.route(k);
        HostMemory.putInt(claim + StagingLayout.CLAIM_ROUTE, route);
        HostMemory.putFloat(claim + StagingLayout.CLAIM_WEIGHT, router.weight(k));
        HostMemory.putShort(claim + StagingLayout.CLAIM_FIRST, (short) router.first(k));
        if (route != Route.NONE) {
            number(claim + StagingLayout.CLAIM_IN_EXPERT, manifests.expertBucket(route), token);
            number(claim + StagingLayout.CLAIM_IN_RANK, manifests.rankBucket(Route.rank(route)), token);
            number(claim + StagingLayout.CLAIM_IN_NODE, manifests.nodeBucket(nodeOf(route)), token);
        }
    }

    /** Counts a token in a bucket, once, and writes how many of its chunk came before it. */
    private void number(long address, int bucket, int token) {
        if (lastToken[bucket] != token) {
            lastToken[bucket] = token;
            tally[bucket]++;
        }
        int beforeChunk = manifests.before(manifestOf[rank], bucket, token / chunking.tokens());
        HostMemory.putShort(address, (short) (tally[bucket] - 1 - beforeChunk));
    }

    private void export() {
        HostMemory.copy(manifestOf[rank], outBox(0), manifests.bytes(batch));
        for (int far = 0; far < forwarders.length; far++) {
            if (far != node) {
                put(forwarders[far], 0, streamsThere[far], 0, manifests.bytes(batch));
            }
        }
        tellOthers(forwarders, Signals.FILLED, 1);
    }

    private void relay() {
        if (!binding.signals().awaitReady(epoch, operation) || !awaitOthers(sources, Signals.FILLED, 1)) {
            return;
        }
        for (int stream = 1; stream < sources.length; stream++) {
            long bytes = manifests.bytes(manifests.batch(inBox(stream)));
            HostMemory.copy(inBox(stream), manifestOf[sources[stream]], bytes);
        }
        tellOthers(neighbours, Signals.FILLED, 1);
    }

    private void planRows() {
        if (!(scheme.anyFar()
                ? awaitOthers(neighbours, Signals.FILLED, 1)
                : binding.signals().awaitReady(epoch, operation))) {
            return;
        }
        int total = planner.planRows();
        if (total > geometry.rowLimit() && geometry.handle().overflow() == Overflow.FAIL) {
            binding.watch().reportInput(new Fault(Fault.Kind.OVERFLOW, operation, 0, total, geometry.rowLimit()));
        }
    }
}
