package dev.shunt.device.internal;

/** Addresses, and the pages behind them. Asleep, it keeps the first, and has given up the second if it can. */
public interface Mapping {
    /** Releasing it ends the mapping, asleep or not. */
    Allocation memory();

    /** What another process maps the present pages by, while they are held here. */
    String ticket();

    /** No kernel may be touching it. */
    default void sleep() {}

    /** Does nothing unless it is asleep. Own memory gets new pages, and a peer's those of its owner's new ticket. */
    default void wake(String ownersTicket) {}

    /** One that keeps its pages. */
    static Mapping fixed(Allocation memory, String ticket) {
        record Fixed(Allocation memory, String ticket) implements Mapping {}
        return new Fixed(memory, ticket);
    }
}
