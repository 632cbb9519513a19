package dev.shunt.comm.verbs;

import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.annotation.Namespace;
import org.bytedeco.javacpp.annotation.NoException;
import org.bytedeco.javacpp.annotation.Platform;

/**
 * The functions of {@code verbs_shim.h}, which documents them. It names no other class of Shunt, since the generator
 * loads it alone.
 */
@Platform(include = "verbs_shim.h", link = "ibverbs", compiler = "cpp11")
@Namespace("shunt")
@NoException
final class Ibverbs {
    static final int ENOMEM = 12;
    static final int ENODEV = 19;
    static final int MOST_COMPLETIONS = 32;

    static {
        Loader.load();
    }

    private Ibverbs() {}

    static native String errorText(int error);

    static native String statusText(int status);

    static native long openDevice(int index);

    static native void closeDevice(long context);

    static native String deviceName(long context);

    static native int portCount(long context);

    static native int queryPort(long context, int port, long[] facts);

    static native int queryGid(long context, int port, int index, byte[] gid);

    static native long createDomain(long context);

    static native void destroyDomain(long domain);

    static native long createCompletionQueue(long context, int entries);

    static native void destroyCompletionQueue(long queue);

    static native long registerMemory(long domain, long address, long bytes, int dmaBuffer, boolean relaxed);

    static native void deregisterMemory(long memory);

    static native int localKey(long memory);

    static native int remoteKey(long memory);

    static native long createQueuePair(long domain, long completions, int depth, long id);

    static native void destroyQueuePair(long pair);

    static native int queuePairNumber(long pair);

    static native int connectQueuePair(long pair, int[] path, int peerNumber, byte[] peerGid);

    static native int queryPath(long pair, int[] path);

    @SuppressWarnings("checkstyle:ParameterNumber") // one call for a whole list
    static native int post(
            long pair,
            long id,
            long source,
            int bytes,
            int sourceKey,
            long target,
            int targetKey,
            long signal,
            int signalKey,
            long value);

    static native int watchEvents(long context);

    static native long nextEvent(long context);

    static native String eventText(int type);

    static native int poll(long completions, long results);
}
