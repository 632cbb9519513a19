import org.jspecify.annotations.NullMarked;

/** Mesh-to-mesh reshard. Start at {@link dev.shunt.reshard.Resharder}. */
@NullMarked
module dev.shunt.reshard {
    requires transitive dev.shunt.comm;
    requires transitive dev.shunt.quant;

    exports dev.shunt.reshard;
}
