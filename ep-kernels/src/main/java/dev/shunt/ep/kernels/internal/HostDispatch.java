package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Fault;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The host's twin of {@code ll/dispatch.cuh}. */
final class HostDispatch extends HostStep {
    private final HostRouter router;
    private final long[] ids;
    private final float[] weights;
    private final int[] routes;
    private final int[] counts;
    private int peerArrivals;
    private int ownArrivals;

    HostDispatch(Binding binding) {
        super(binding);
        router = new HostRouter(geometry);
        ids = new long[topK];
        weights = new float[topK];
        routes = new int[topK];
        counts = new int[geometry.groups(rank)];
    }

    @Override
    void publish(ByteBuffer arguments) {
        for (int token = 0; token < batch; token++) {
            if (arguments.getLong(Arguments.IDS) != 0) {
                keepRoutes(arguments, token);
            }
            publishToken(token);
        }
        for (int peer = 0; peer < geometry.ranks(); peer++) {
            if (peer != rank) {
                HostMemory.copy(keptRoutes(0), stagedRoutes(peer, rank), entriesOf(batch));
            }
        }
    }

    private void keepRoutes(ByteBuffer arguments, int token) {
        int idBytes = arguments.getInt(Arguments.ID_BYTES);
        for (int k = 0; k < topK; k++) {
            long id = arguments.getLong(Arguments.IDS) + ((long) token * topK + k) * idBytes;
            ids[k] = idBytes == Long.BYTES ? HostMemory.getLong(id) : HostMemory.getInt(id);
            weights[k] = HostMemory.getFloat(entry(arguments.getLong(Arguments.WEIGHTS) + entriesOf(token), k));
            if (ids[k] != -1 && !router.holds(ids[k])) {
                int experts = geometry.config().experts();
                binding.watch().reportInput(new Fault(Fault.Kind.BAD_ID, operation, token, ids[k], experts));
            }
        }
        router.resolve(ids, weights, routes);
        for (int k = 0; k < topK; k++) {
            HostMemory.putInt(entry(keptRoutes(token), k), routes[k]);
            HostMemory.putFloat(entry(keptWeights(token), k), weights[k]);
        }
    }

    private void publishToken(int token) {
        boolean pushed = (note & Arguments.PUSHED) != 0;
        boolean inOutbox = false;
        long rowOffset = (long) token * rowBytes;
        for (int k = 0; k < topK; k++) {
            int route = HostMemory.getInt(entry(keptRoutes(token), k));
            int target = Route.rank(route);
            if (route != Route.NONE && target != rank) {
                float weight = HostMemory.getFloat(entry(keptWeights(token), k));
                HostMemory.putFloat(entry(stagedWeights(target, rank) + entriesOf(token), k), weight);
            }
            if (Route.leads(route) && (target != rank || split) && !inOutbox) {
                HostMemory.copy(input + rowOffset, stagedRows(pushed ? target : rank, rank) + rowOffset, rowBytes);
                inOutbox = !pushed;
            }
        }
    }

    @Override
    void gather(ByteBuffer arguments) {
        clearCounts();
        for (int source = 0; source < geometry.ranks(); source++) {
            long theirs = noteFrom(source);
            boolean pushed = (theirs & Arguments.PUSHED) != 0;
            long rows = source == rank && !split ? input : stagedRows(pushed ? rank : source, source);
            for (int token = 0; token < (int) theirs; token++) {
                if (readRoutes(source, token)) {
                    gatherToken(arguments, source, token, rows + (long) token * rowBytes);
                }
            }
            if (!geometry.isExpertMajor()) {
                Arrays.fill(routes, Route.NONE);
                for (int row = counts[source]; row < geometry.maxTokens(); row++) {
                    writeIds(arguments, source * geometry.maxTokens() + row);
                }
            }
        }
        writeCounts(arguments);
    }

    /** Loads the entries that are routed here, and says whether there are any. */
    private boolean readRoutes(int source, int token) {
        long theirRoutes = source == rank ? keptRoutes(token) : stagedRoutes(rank, source) + entriesOf(token);
        long theirWeights = source == rank ? keptWeights(token) : stagedWeights(rank, source) + entriesOf(token);
        boolean arrives = false;
        for (int k = 0; k < topK; k++) {
            int route = HostMemory.getInt(entry(theirRoutes, k));
            boolean here = Route.rank(route) == rank;
            routes[k] = here ? route : Route.NONE;
            weights[k] = here ? HostMemory.getFloat(entry(theirWeights, k)) : 0;
            arrives |= here;
        }
        return arrives;
    }

    private void gatherToken(ByteBuffer arguments, int source, int token, long row) {
        boolean expertMajor = geometry.isExpertMajor();
        int index = source == rank ? geometry.maxTokens() - ++ownArrivals : geometry.maxTokens() + peerArrivals++;
        for (int k = 0; k < topK; k++) {
            int slot = -1;
            if (expertMajor ? routes[k] != Route.NONE : Route.leads(routes[k])) {
                int group = expertMajor ? Route.localExpert(routes[k]) : source;
                slot = group * geometry.groupRows() + counts[group]++;
                HostMemory.copy(row, output + (long) slot * rowBytes, rowBytes);
                if (!expertMajor) {
                    writeIds(arguments, slot);
                }
            }
            HostMemory.putInt(arrival(index, k) + HandleLayout.ARRIVAL_SLOT, slot);
            HostMemory.putFloat(arrival(index, k) + HandleLayout.ARRIVAL_WEIGHT, expertMajor ? weights[k] : 1);
            if (Route.leads(routes[k])) {
                HostMemory.putInt(home(index) + HandleLayout.HOME_TOKEN, token);
                HostMemory.putShort(home(index) + HandleLayout.HOME_RANK, (short) source);
                HostMemory.putShort(home(index) + HandleLayout.HOME_SHARE, (short) Route.share(routes[k]));
            }
            if (source == rank) {
                HostMemory.putInt(entry(ownSlots(token), k), slot);
            }
        }
    }

    private void writeIds(ByteBuffer arguments, int slot) {
        int idBytes = arguments.getInt(Arguments.RECEIVED_ID_BYTES);
        for (int k = 0; k < topK; k++) {
            boolean here = routes[k] != Route.NONE;
            int id = here ? HostMemory.getInt(entry(binding.tables().receivedIds(), Route.localExpert(routes[k]))) : -1;
            long address = arguments.getLong(Arguments.RECEIVED_IDS) + ((long) slot * topK + k) * idBytes;
            if (idBytes == Long.BYTES) {
                HostMemory.putLong(address, id);
            } else {
                HostMemory.putInt(address, id);
            }
            long weight = entry(arguments.getLong(Arguments.RECEIVED_WEIGHTS) + entriesOf(slot), k);
            HostMemory.putFloat(weight, here ? weights[k] : 0);
        }
    }

    @Override
    void giveUp(ByteBuffer arguments) {
        clearCounts();
        writeCounts(arguments);
    }

    private void clearCounts() {
        Arrays.fill(counts, 0);
        peerArrivals = 0;
        ownArrivals = 0;
    }

    private void writeCounts(ByteBuffer arguments) {
        for (int group = 0; group < counts.length; group++) {
            HostMemory.putInt(entry(arguments.getLong(Arguments.COUNTS), group), counts[group]);
        }
        HostMemory.putInt(peerArrivalCount(), peerArrivals);
        HostMemory.putInt(ownArrivalCount(), ownArrivals);
    }

    private long stagedRoutes(int owner, int source) {
        return staged(owner, (long) source * staging.sourceEntries() * Integer.BYTES);
    }

    private long stagedWeights(int owner, int source) {
        return stagedRoutes(owner, source) + staging.weightsOffset();
    }

    private long stagedRows(int owner, int source) {
        return staged(owner, staging.rowsOffset() + source * staging.mirrorBytes());
    }
}
