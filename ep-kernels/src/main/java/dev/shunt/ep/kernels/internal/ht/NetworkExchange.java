package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import java.util.List;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One direction over the network, for a lane where that is two-sided: then it takes an exchange between two launches
 * to do what a kernel's puts otherwise do.
 */
record NetworkExchange(@Nullable TaggedExchange exchange, ExchangeBuffers swap) {
    /** From this rank's box for each node, or if {@code alike} from its first, to its forwarders. */
    static NetworkExchange outward(Binding binding, HtLayout scheme, boolean alike) {
        int rank = binding.team().rank();
        return new NetworkExchange(
                binding.signals().exchange(),
                new ExchangeBuffers(
                        ends(binding, scheme.rails().forwardersOf(rank), node -> scheme.outBoxOffset(alike ? 0 : node)),
                        ends(binding, scheme.rails().sourcesOf(rank), scheme::inBoxOffset)));
    }

    /** From this rank's box for each stream to its sources. */
    static NetworkExchange homeward(Binding binding, HtLayout scheme) {
        int rank = binding.team().rank();
        return new NetworkExchange(
                binding.signals().exchange(),
                new ExchangeBuffers(
                        ends(binding, scheme.rails().sourcesOf(rank), scheme::outBoxOffset),
                        ends(binding, scheme.rails().forwardersOf(rank), scheme::inBoxOffset)));
    }

    private static List<ExchangeBuffers.End> ends(Binding binding, int[] peers, IntToLongFunction boxOffset) {
        return IntStream.range(0, peers.length)
                .filter(index -> peers[index] != binding.team().rank())
                .mapToObj(index ->
                        new ExchangeBuffers.End(peers[index], binding.regionAddress() + boxOffset.applyAsLong(index)))
                .toList();
    }

    boolean isTwoSided() {
        return exchange != null;
    }

    /** Sizes are fixed, since a captured call would freeze them. */
    void enqueue(long offset, long bytes, Kernel sender, Stream stream) {
        if (exchange != null) {
            exchange.enqueue(swap, offset, bytes, sender.arguments().getInt(CommonArguments.OPERATION), stream);
        }
    }
}
