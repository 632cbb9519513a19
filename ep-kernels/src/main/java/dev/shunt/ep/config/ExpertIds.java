package dev.shunt.ep.config;

/** How received ids number the experts. */
public enum ExpertIds {
    /** From 0, among the receiving rank's own. */
    LOCAL,

    /** As the sender did. */
    GLOBAL
}
