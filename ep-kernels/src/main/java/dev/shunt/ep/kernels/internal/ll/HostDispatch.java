package dev.shunt.ep.kernels.internal.ll;

import static dev.shunt.ep.kernels.internal.ll.StagingLayout.INDEX_BITS;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.HostRouter;
import dev.shunt.ep.kernels.internal.HostScatter;
import dev.shunt.ep.kernels.internal.Passage;
import dev.shunt.ep.kernels.internal.Route;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The host's twin of {@code ll/dispatch.cuh}. */
final class HostDispatch extends HostPhases {
    private static final int INDEX_MASK = (1 << INDEX_BITS) - 1;

    private final HostRouter router;
    private final HostScatter scatter;

    private final int rankBuckets;
    private final int groups;

    // While publishing, what this rank has counted in each bucket; while gathering, what the sources so far sent.
    private final int[] tally;

    HostDispatch(Binding binding) {
        super(binding, binding.geometry().dispatchRows());
        scatter = new HostScatter(geometry.dispatchRows(), Arguments.CARGO);
        router = new HostRouter(geometry);

        rankBuckets = geometry.rankBuckets();
        groups = geometry.groups(rank);
        tally = new int[geometry.ranks() * rankBuckets];
    }

    @Override
    void publish(ByteBuffer arguments) {
        scatter.begin(arguments);
        Arrays.fill(tally, 0);
        for (int token = 0; token < batch; token++) {
            if (Arguments.TOP_K.isSet(arguments)) {
                keepRoutes(arguments, token);
            }
            list(token);
        }
        for (int bucket = 0; bucket < tally.length; bucket++) {
            if (!isAbsent(bucket / rankBuckets)) {
                HostMemory.putInt(entry(listFor(bucket / rankBuckets), bucket % rankBuckets), tally[bucket]);
            }
        }
        for (int peer = 0; peer < geometry.ranks(); peer++) {
            if (sendsFar(peer)) {
                put(peer, 0, (long) rankBuckets * Integer.BYTES);
            }
        }
        binding.signals().offer(epoch, arguments.getLong(Arguments.OFFER));
        binding.signals().raiseReady(epoch, operation, note);

        Arrays.fill(tally, 0);
        for (int token = 0; token < batch; token++) {
            publishRow(token);
        }
        for (int peer = 0; peer < geometry.ranks(); peer++) {
            if (sendsFar(peer)) {
                long listed = tally[peer];
                put(peer, staging.listingsOffset(), listed * StagingLayout.LISTING.bytes());
                put(peer, staging.choicesOffset(), listed * topK * StagingLayout.CHOICE.bytes());
                put(peer, staging.listBytes(), listed * wireBytes);
            }
        }
        binding.signals().raiseRows(epoch, operation);
    }

    private void keepRoutes(ByteBuffer arguments, int token) {
        router.read(Arguments.TOP_K, arguments, token, binding.watch(), operation);
        for (int k = 0; k < topK; k++) {
            HostMemory.putInt(entry(keptRoutes(token), k), router.route(k));
            HostMemory.putFloat(entry(keptWeights(token), k), router.weight(k));
        }
    }

    /** Adds a token to the list of each rank that it visits. */
    private void list(int token) {
        for (int k = 0; k < topK; k++) {
            int route = routeOf(token, k);
            if (route == Route.NONE) {
                continue;
            }
            int target = Route.rank(route);
            int bucket = target * rankBuckets;
            boolean leads = Route.leads(route);
            int position = leads ? tally[bucket]++ : tally[bucket] - 1;
            if (isFar(target)) {
                HostMemory.putInt(entry(ownSlots(token), k), position);
            }
            long listing = listing(listFor(target), position);
            int earlier = leads ? 0 : HostMemory.getInt(listing + StagingLayout.LISTING_CHOICES);
            HostMemory.putInt(
                    listing + StagingLayout.LISTING_SHARE_AND_TOKEN, (Route.share(route) << INDEX_BITS) | token);
            HostMemory.putInt(listing + StagingLayout.LISTING_CHOICES, earlier | (1 << k));

            int index = geometry.isExpertMajor() ? tally[bucket + 1 + Route.localExpert(route)]++ : 0;
            long choice = choice(listFor(target), position, k);
            HostMemory.putInt(
                    choice + StagingLayout.CHOICE_EXPERT_AND_INDEX, (Route.localExpert(route) << INDEX_BITS) | index);
            HostMemory.putFloat(
                    choice + StagingLayout.CHOICE_WEIGHT, HostMemory.getFloat(entry(keptWeights(token), k)));
        }
    }

    private void publishRow(int token) {
        scatter.fromToken(token);
        boolean inOutbox = false;
        for (int k = 0; k < topK; k++) {
            int route = routeOf(token, k);
            int target = Route.rank(route);
            if (!Route.leads(route) || (target == rank && !split) || lends(rank)) {
                continue;
            }
            if (isFar(target)) {
                scatter.toWire(farRow(listFor(target), tally[target]++));
            } else if (Passage.isPushed(note)) {
                scatter.toWire(stagedRow(target, rank, tally[target]++));
            } else if (!inOutbox) {
                scatter.toWire(stagedRow(rank, rank, token));
                inOutbox = true;
            }
        }
    }

    @Override
    void gather(ByteBuffer arguments) {
        scatter.begin(arguments);
        Arrays.fill(tally, 0);
        for (int source = 0; source < geometry.ranks(); source++) {
            if (!binding.signals().awaitRows(epoch, operation, source)) {
                giveUp(arguments);
                return;
            }
            int listed = countFrom(source, 0);
            HostMemory.putInt(sourceCount(source), listed);
            for (int position = 0; position < listed; position++) {
                gatherToken(arguments, source, position);
            }
            if (source == rank) {
                HostMemory.putInt(arrivals() + HandleLayout.ARRIVALS_OWN_FIRST, tally[0]);
                HostMemory.putInt(arrivals() + HandleLayout.ARRIVALS_OWN_COUNT, listed);
            }
            for (int column = 0; column < rankBuckets; column++) {
                tally[column] += countFrom(source, column);
            }
            if (!geometry.isExpertMajor()) {
                clearIds(arguments, source, listed);
            }
        }
        HostMemory.putInt(arrivals() + HandleLayout.ARRIVALS_TOTAL, tally[0]);
        for (int group = 0; group < groups; group++) {
            int count = geometry.isExpertMajor() ? tally[1 + group] : countFrom(group, 0);
            HostMemory.putInt(entry(arguments.getLong(Arguments.COUNTS), group), count);
        }
        settle();
    }

    private int countFrom(int source, int column) {
        return isAbsent(source) ? 0 : HostMemory.getInt(entry(listFrom(source), column));
    }

    private void gatherToken(ByteBuffer arguments, int source, int position) {
        int listed = source * geometry.maxTokens() + position;
        long list = listFrom(source);
        int arrival = tally[0] + position;
        int shareAndToken = HostMemory.getInt(listing(list, position) + StagingLayout.LISTING_SHARE_AND_TOKEN);
        int choices = HostMemory.getInt(listing(list, position) + StagingLayout.LISTING_CHOICES);
        int token = shareAndToken & INDEX_MASK;
        HostMemory.putInt(home(arrival) + HandleLayout.HOME_TOKEN, isFar(source) ? position : token);
        HostMemory.putShort(home(arrival) + HandleLayout.HOME_RANK, (short) source);
        HostMemory.putShort(home(arrival) + HandleLayout.HOME_SHARE, (short) ((shareAndToken >>> INDEX_BITS) & 31));

        locate(source, token, position);
        for (int k = 0; k < topK; k++) {
            boolean chosen = ((choices >>> k) & 1) != 0;
            int expertAndIndex = HostMemory.getInt(choice(list, position, k) + StagingLayout.CHOICE_EXPERT_AND_INDEX);
            int expert = expertAndIndex >>> INDEX_BITS;
            float weight = chosen ? HostMemory.getFloat(choice(list, position, k) + StagingLayout.CHOICE_WEIGHT) : 0;
            int slot;
            if (geometry.isExpertMajor()) {
                slot = chosen ? expert * geometry.groupRows() + tally[1 + expert] + (expertAndIndex & INDEX_MASK) : -1;
            } else {
                slot = k == Integer.numberOfTrailingZeros(choices) ? listed : -1;
                Arguments.LABELS.write(arguments, (long) listed * topK + k, chosen ? expert : -1, weight);
            }
            if (slot >= 0) {
                scatter.toSlot(output, slot);
            }
            HostMemory.putInt(keptOutput(arrival, k) + HandleLayout.OUTPUT_SLOT, slot);
            HostMemory.putFloat(
                    keptOutput(arrival, k) + HandleLayout.OUTPUT_WEIGHT, geometry.isExpertMajor() ? weight : 1);
            if (chosen && source == rank) {
                HostMemory.putInt(entry(ownSlots(token), k), slot);
            }
        }
    }

    private void locate(int source, int token, int position) {
        if (isFar(source)) {
            scatter.fromWire(farRow(listFrom(source), position));
        } else if (source == rank && !split) {
            scatter.fromToken(token);
        } else if (lends(source)) {
            scatter.fromLent(resolve(source, noteFrom(source)), lentScales(source), token);
        } else if (Passage.isPushed(noteFrom(source))) {
            scatter.fromWire(stagedRow(rank, source, position));
        } else {
            scatter.fromWire(stagedRow(source, source, token));
        }
    }

    private void clearIds(ByteBuffer arguments, int source, int count) {
        long first = (long) source * geometry.maxTokens();
        for (long index = (first + count) * topK; index < (first + geometry.maxTokens()) * topK; index++) {
            Arguments.LABELS.write(arguments, index, -1, 0);
        }
    }

    @Override
    void giveUp(ByteBuffer arguments) {
        HostMemory.fill(arguments.getLong(Arguments.COUNTS), (long) groups * Integer.BYTES, (byte) 0);
        HostMemory.fill(arrivals(), HandleLayout.ARRIVALS.bytes(), (byte) 0);
    }

    private long listing(long list, int position) {
        return list + staging.listingsOffset() + (long) position * StagingLayout.LISTING.bytes();
    }

    private long choice(long list, int position, int k) {
        return list + staging.choicesOffset() + ((long) position * topK + k) * StagingLayout.CHOICE.bytes();
    }
}
