package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import java.util.List;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One direction over the network, for a lane where that is two-sided: then it takes an exchange between two launches
 * to do what a kernel's puts otherwise do.
 */
record NetworkExchange(@Nullable TaggedExchange exchange, ExchangeBuffers buffers) {
    /** From this rank's network buffer for each node, or if {@code alike} from its first, to its forwarders. */
    static NetworkExchange ofDispatch(Binding binding, HtLayout layout, boolean alike) {
        int rank = binding.comm().rank();
        return new NetworkExchange(
                binding.signals().exchange(),
                new ExchangeBuffers(
                        ends(
                                binding,
                                layout.forwarding().forwardersOf(rank),
                                node -> layout.netSendOffset(alike ? 0 : node)),
                        ends(binding, layout.forwarding().sourcesOf(rank), layout::netReceiveOffset)));
    }

    /** From this rank's network buffer for each channel to its sources. */
    static NetworkExchange ofCombine(Binding binding, HtLayout layout) {
        int rank = binding.comm().rank();
        return new NetworkExchange(
                binding.signals().exchange(),
                new ExchangeBuffers(
                        ends(binding, layout.forwarding().sourcesOf(rank), layout::netSendOffset),
                        ends(binding, layout.forwarding().forwardersOf(rank), layout::netReceiveOffset)));
    }

    private static List<ExchangeBuffers.End> ends(Binding binding, int[] peers, IntToLongFunction netBufferOffset) {
        return IntStream.range(0, peers.length)
                .filter(index -> peers[index] != binding.comm().rank())
                .mapToObj(index -> new ExchangeBuffers.End(
                        peers[index], binding.regionAddress() + netBufferOffset.applyAsLong(index)))
                .toList();
    }

    boolean isTwoSided() {
        return exchange != null;
    }

    /** Sizes are fixed, since a captured call would freeze them. */
    void enqueue(long offset, long bytes, Kernel sender, Stream stream) {
        if (exchange != null) {
            exchange.enqueue(buffers, offset, bytes, sender.arguments().getInt(CommonArguments.OPERATION), stream);
        }
    }
}
