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

    /**
     * Takes what it has room for, and says whether that was all; the rest stays in the command. It may read the put's
     * source until it is idle, or the peer has seen a later signal.
     */
    boolean send(Command command);

    /** Moves things along, and says whether anything happened. */
    boolean progress();

    /** Whether all that it has taken has left this rank, or never will. */
    boolean isIdle();

    @Override
    void close();
}
