package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.HostReduce;
import dev.shunt.ep.kernels.internal.Route;
import java.nio.ByteBuffer;

/** The host's twin of {@code ll/combine.cuh}. */
final class HostCombine extends HostPhases {
    private final HostReduce reduce;
    private final long[] lent;
    private final int[] rankOfShare;
    private final int[] positionOfShare;

    HostCombine(Binding binding) {
        super(binding, binding.geometry().combineRows());
        reduce = new HostReduce(geometry.combineRows(), topK);
        lent = new long[geometry.ranks()];
        rankOfShare = new int[topK];
        positionOfShare = new int[topK];
    }

    @Override
    void publish(ByteBuffer arguments) {
        int ownFirst = HostMemory.getInt(arrivals() + HandleLayout.ARRIVALS_OWN_FIRST);
        int skipped = split ? 0 : HostMemory.getInt(arrivals() + HandleLayout.ARRIVALS_OWN_COUNT);
        int staged = HostMemory.getInt(arrivals() + HandleLayout.ARRIVALS_TOTAL) - skipped;
        for (int next = 0; next < staged; next++) {
            int index = next < ownFirst ? next : next + skipped;
            int token = HostMemory.getInt(home(index) + HandleLayout.HOME_TOKEN);
            int home = HostMemory.getShort(home(index) + HandleLayout.HOME_RANK);
            if (isAbsent(home)) {
                continue;
            }
            if (isFar(home)) {
                pushShare(index, farRow(listFor(home), token));
            } else if (!lends(rank)) {
                pushShare(
                        index, inboxRow(home, token, rank, HostMemory.getShort(home(index) + HandleLayout.HOME_SHARE)));
            } else {
                pushSlots(index, stagedSlots(home, token));
            }
        }
        for (int peer = 0; peer < geometry.ranks(); peer++) {
            if (sendsFar(peer)) {
                put(peer, staging.listBytes(), (long) HostMemory.getInt(sourceCount(peer)) * wireBytes);
            }
        }
        binding.signals().raiseReady(epoch, operation, note);
    }

    private void pushShare(int index, long inboxRow) {
        for (int k = 0; k < topK; k++) {
            int slot = HostMemory.getInt(keptOutput(index, k) + HandleLayout.OUTPUT_SLOT);
            if (slot >= 0) {
                float weight = HostMemory.getFloat(keptOutput(index, k) + HandleLayout.OUTPUT_WEIGHT);
                reduce.add(input + (long) slot * rowBytes, weight);
            }
        }
        reduce.sendShare(inboxRow);
    }

    private void pushSlots(int index, long slots) {
        for (int k = 0; k < topK; k++) {
            int slot = HostMemory.getInt(keptOutput(index, k) + HandleLayout.OUTPUT_SLOT);
            if (slot >= 0) {
                HostMemory.putInt(entry(slots, k), slot);
            }
        }
    }

    @Override
    void gather(ByteBuffer arguments) {
        for (int source = 0; source < geometry.ranks(); source++) {
            if (source == rank) {
                lent[source] = split ? 0 : input;
            } else {
                lent[source] = lends(source) ? resolve(source, noteFrom(source)) : 0;
            }
        }
        for (int token = 0; token < batch; token++) {
            sumToken(token);
        }
        settle();
    }

    private void sumToken(int token) {
        int shares = 0;
        for (int k = 0; k < topK; k++) {
            int route = HostMemory.getInt(entry(keptRoutes(token), k));
            if (Route.leads(route)) {
                rankOfShare[Route.share(route)] = Route.rank(route);
                positionOfShare[Route.share(route)] = HostMemory.getInt(entry(ownSlots(token), k));
                shares++;
            }
        }
        for (int share = 0; share < shares; share++) {
            if (isAbsent(rankOfShare[share])) {
                continue;
            }
            if (isFar(rankOfShare[share])) {
                reduce.addSent(farRow(listFrom(rankOfShare[share]), positionOfShare[share]));
            } else if (lent[rankOfShare[share]] == 0) {
                reduce.addSent(inboxRow(rank, token, rankOfShare[share], share));
            } else {
                addLentRows(token, rankOfShare[share]);
                reduce.endShare();
            }
        }
        reduce.sumInto(output + (long) token * rowBytes);
    }

    private void addLentRows(int token, int source) {
        long slots = source == rank ? ownSlots(token) : stagedSlots(rank, token);
        for (int k = 0; k < topK; k++) {
            int route = HostMemory.getInt(entry(keptRoutes(token), k));
            if (Route.rank(route) == source && (geometry.isExpertMajor() || Route.leads(route))) {
                float weight = geometry.isExpertMajor() ? HostMemory.getFloat(entry(keptWeights(token), k)) : 1;
                reduce.add(lent[source] + (long) HostMemory.getInt(entry(slots, k)) * rowBytes, weight);
            }
        }
    }

    @Override
    void giveUp(ByteBuffer arguments) {}

    private long inboxRow(int home, int token, int writer, int share) {
        if (geometry.config().masking()) {
            return stagedRow(home, writer, token);
        }
        return staged(home, staging.rowsOffset() + ((long) token * staging.inboxShares() + share) * wireBytes);
    }

    private long stagedSlots(int home, int token) {
        return staged(home, staging.slotsOffset() + entriesOf(token));
    }
}
