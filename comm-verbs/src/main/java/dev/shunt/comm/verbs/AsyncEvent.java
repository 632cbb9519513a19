package dev.shunt.comm.verbs;

/** What an asynchronous event of a card means. As in NCCL, a port that goes down is left to the retries. */
enum AsyncEvent {
    CARD_FAILED,
    PAIR_FAILED,
    PORT_DOWN,
    HARMLESS;

    /** Of an {@code ibv_event_type}. */
    static AsyncEvent of(int type) {
        return switch (type) {
            case 0, 8 -> CARD_FAILED; // CQ_ERR, DEVICE_FATAL
            case 1, 2, 3 -> PAIR_FAILED; // QP_FATAL, QP_REQ_ERR, QP_ACCESS_ERR
            case 10 -> PORT_DOWN; // PORT_ERR
            default -> HARMLESS;
        };
    }
}
