import org.jspecify.annotations.NullMarked;

/** Mixture-of-Experts dispatch and combine. Start at {@link dev.shunt.ep.EpGroup}. */
@NullMarked
module dev.shunt.ep {
    requires jdk.jfr;
    requires transitive dev.shunt.ep.kernels;

    exports dev.shunt.ep;
}
