package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.far.StampedExchange;
import dev.shunt.comm.internal.far.Swap;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Frame;
import java.util.List;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One direction over the network, for a lane where that is two-sided: then it takes an exchange between two launches
 * to do what a kernel's puts otherwise do.
 */
record Crossing(@Nullable StampedExchange exchange, Swap swap) {
    /** From this rank's box for each node, or if {@code alike} from its first, to its forwarders. */
    static Crossing outward(Binding binding, Scheme scheme, boolean alike) {
        int rank = binding.team().rank();
        return new Crossing(
                binding.signals().exchange(),
                new Swap(
                        ends(binding, scheme.rails().forwardersOf(rank), node -> scheme.outBoxOffset(alike ? 0 : node)),
                        ends(binding, scheme.rails().sourcesOf(rank), scheme::inBoxOffset)));
    }

    /** From this rank's box for each stream to its sources. */
    static Crossing homeward(Binding binding, Scheme scheme) {
        int rank = binding.team().rank();
        return new Crossing(
                binding.signals().exchange(),
                new Swap(
                        ends(binding, scheme.rails().sourcesOf(rank), scheme::outBoxOffset),
                        ends(binding, scheme.rails().forwardersOf(rank), scheme::inBoxOffset)));
    }

    private static List<Swap.End> ends(Binding binding, int[] peers, IntToLongFunction boxOffset) {
        return IntStream.range(0, peers.length)
                .filter(index -> peers[index] != binding.team().rank())
                .mapToObj(index -> new Swap.End(peers[index], binding.regionAddress() + boxOffset.applyAsLong(index)))
                .toList();
    }

    boolean isTwoSided() {
        return exchange != null;
    }

    /** Sizes are fixed, since a captured call would freeze them. */
    void enqueue(long offset, long bytes, Kernel sender, Stream stream) {
        if (exchange != null) {
            exchange.enqueue(swap, offset, bytes, sender.arguments().getInt(Frame.OPERATION), stream);
        }
    }
}
