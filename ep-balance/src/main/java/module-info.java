import org.jspecify.annotations.NullMarked;

/** Balances experts over ranks, and moves their weights. Start at {@link dev.shunt.ep.balance.Rebalancer}. */
@NullMarked
module dev.shunt.ep.balance {
    requires dev.shunt.reshard;
    requires transitive dev.shunt.ep;

    exports dev.shunt.ep.balance;
}
