package dev.shunt.test.sequence;

/** A call of a step. */
enum Call {
    ROUTE,
    DISPATCH,
    COMBINE,
    SEND_DISPATCH,
    SEND_COMBINE,
    COMPLETE;

    boolean dispatches() {
        return this == DISPATCH || this == SEND_DISPATCH;
    }

    boolean isSend() {
        return this == SEND_DISPATCH || this == SEND_COMBINE;
    }
}
