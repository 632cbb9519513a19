import org.jspecify.annotations.NullMarked;

/** The configuration of dispatch and combine, and the kernels that do them. Use it through {@code dev.shunt.ep}. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.ep.kernels {
    requires transitive dev.shunt.comm;
    requires transitive dev.shunt.quant;

    exports dev.shunt.ep.config;
    exports dev.shunt.ep.config.internal to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.args to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.counters to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.ht to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.ht.layout to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.launch to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.ll to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.mask to
            dev.shunt.ep;
    exports dev.shunt.ep.kernels.internal.placement to
            dev.shunt.ep,
            dev.shunt.ep.balance;
    exports dev.shunt.ep.kernels.internal.shape to
            dev.shunt.ep,
            dev.shunt.ep.balance;
}
