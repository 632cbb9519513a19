package dev.shunt.comm.internal.net;

import dev.shunt.device.ShuntException;
import java.util.List;

/**
 * Carries one-sided writes. Once started it is used by the proxy thread alone. Its data path neither blocks nor
 * allocates. It reports a lost peer to the failure detector and then discards what is sent to it, and throws a
 * {@link ShuntException} if the network fails as a whole.
 */
public interface Transport extends AutoCloseable {
    String describe();

    /** Whether its regions are device memory, instead of pinned host memory that kernels bounce through. */
    boolean reachesDevice();

    /**
     * Lets peers write to a region. Returns what they need for that.
     *
     * @param dmaBuffer a descriptor for the region's memory, or -1
     */
    byte[] register(Region region, int dmaBuffer);

    /** Takes what every rank's {@link #register} returned. */
    void connect(Region region, List<byte[]> descriptors);

    /** Whatever peers write to it afterwards never reaches its memory. */
    void unregister(Region region);

    /** Starts a write from this rank's part of a region to a peer's. Returns how many bytes it took, if any. */
    long put(int peer, int region, long offset, long source, long bytes);

    /** Writes a word that the peer sees only after all earlier puts. False if there is no room yet. */
    boolean signal(int peer, int region, long offset, long value);

    /** Moves things along, and says whether anything happened. */
    boolean progress();

    /** Whether all that it has taken has left this rank, or never will. */
    boolean isIdle();

    @Override
    void close();
}
