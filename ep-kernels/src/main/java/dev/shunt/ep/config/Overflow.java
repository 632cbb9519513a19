package dev.shunt.ep.config;

/** What happens when more rows are routed to a rank than its capacity. Either way the last ones do not arrive. */
public enum Overflow {
    /** The step finishes, and then that rank's next {@code route} or {@code checkErrors} throws. */
    FAIL,
    /** Nothing more. The rows that were dropped count as zero in combine. */
    DROP
}
