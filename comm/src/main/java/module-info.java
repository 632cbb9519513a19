import org.jspecify.annotations.NullMarked;

/** Communicators: the ranks of a job, and the memory that they share. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.comm {
    requires transitive dev.shunt.device;

    exports dev.shunt.comm;
    exports dev.shunt.comm.internal to
            dev.shunt.ep.kernels,
            dev.shunt.ep;
}
