package dev.shunt.ep.config;

/** How dispatch moves rows to peers. The choice never shows in the result. */
public enum Transfer {
    /** Pushes a small batch, a split send, rows for an output in a window, and all rows over PCIe; else pulls. */
    AUTO,

    /** The source writes rows into its peers' staging, or into their outputs. */
    PUSH,

    /** The source writes rows once, and peers read them. Staging stops growing with ranks once they pass top-k. */
    PULL
}
