package dev.shunt.ep.config;

/** Whether peers may touch the caller's tensors that are in a window. The choice never shows in the result. */
public enum ZeroCopy {
    /** Everything goes through staging. */
    OFF,

    /** Where it is possible, and would move hardly more bytes over a link. */
    AUTO,

    /**
     * Always, so no staging is allocated for rows. The experts' output must be in a window, and so must either the
     * tokens or the received tokens. Every peer must be on the node, and a low-latency call must not be split. Anything
     * else is refused.
     */
    ON
}
