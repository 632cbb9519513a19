package dev.shunt.ep.config;

/** Whether peers may read the caller's tensors that are in a window. The choice never shows in the result. */
public enum ZeroCopy {
    /** Everything goes through staging. */
    OFF,

    /** Where it is possible, and would not move more bytes over a link. */
    AUTO
}
