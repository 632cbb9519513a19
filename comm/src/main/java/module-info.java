import org.jspecify.annotations.NullMarked;

/** Communicators: the ranks of a job, and the memory that they share. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.comm {
    requires org.bytedeco.cuda;
    requires transitive dev.shunt.device;

    exports dev.shunt.comm;
    exports dev.shunt.comm.internal to
            dev.shunt.ep.kernels,
            dev.shunt.reshard,
            dev.shunt.io,
            dev.shunt.ep,
            dev.shunt.comm.verbs;
    exports dev.shunt.comm.internal.far to
            dev.shunt.ep.kernels,
            dev.shunt.reshard,
            dev.shunt.ep,
            dev.shunt.comm.verbs;
    exports dev.shunt.comm.internal.nccl to
            dev.shunt.reshard;

    uses dev.shunt.comm.internal.far.TransportProvider;
}
