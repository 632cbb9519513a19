package dev.shunt.comm.internal.net;

import java.util.List;

/** The peers of an {@link Exchange}, and the memory for each. */
public record ExchangeBuffers(List<End> sends, List<End> receives) {
    /** It moves at most {@code mostBytes}, however many the exchange does. */
    public record End(int peer, long address, long mostBytes) {
        public End(int peer, long address) {
            this(peer, address, Long.MAX_VALUE);
        }
    }

    /** Both ways with each of {@code peers}, between two arrays that have {@code strideBytes} for every rank. */
    public static ExchangeBuffers among(List<Integer> peers, long sendAddress, long receiveAddress, long strideBytes) {
        return new ExchangeBuffers(
                peers.stream()
                        .map(peer -> new End(peer, sendAddress + peer * strideBytes))
                        .toList(),
                peers.stream()
                        .map(peer -> new End(peer, receiveAddress + peer * strideBytes))
                        .toList());
    }
}
