import org.jspecify.annotations.NullMarked;

/** Mixture-of-Experts dispatch and combine. Start at {@link dev.shunt.ep.EpGroup}. */
@NullMarked
@SuppressWarnings("module") // it exports to a module that is built after it
module dev.shunt.ep {
    requires jdk.jfr;
    requires transitive dev.shunt.ep.kernels;

    exports dev.shunt.ep;
    exports dev.shunt.ep.internal.handle to
            dev.shunt.ep.balance;
}
