package dev.shunt.ep.config;

/** How dispatch moves rows to peers. The choice never shows in the result. */
public enum Transfer {
    /** Pulls, except in split sends and over PCIe. */
    AUTO,

    /** The source writes rows into its peers' staging. */
    PUSH,

    /** The source writes rows once, and peers read them. Staging stops growing with ranks once they pass top-k. */
    PULL
}
