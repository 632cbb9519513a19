import org.jspecify.annotations.NullMarked;

/** Communicators: the ranks of a job, and the memory that they share. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.comm {
    requires org.bytedeco.cuda;
    requires transitive dev.shunt.device;

    exports dev.shunt.comm;
    exports dev.shunt.comm.internal to
            dev.shunt.ep.balance,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard;
    exports dev.shunt.comm.internal.bootstrap to
            dev.shunt.ep.balance,
            dev.shunt.comm.verbs,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard,
            dev.shunt.checkpoint;
    exports dev.shunt.comm.internal.failure to
            dev.shunt.comm.verbs,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard;
    exports dev.shunt.comm.internal.memory to
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard;
    exports dev.shunt.comm.internal.net to
            dev.shunt.comm.verbs,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard;
    exports dev.shunt.comm.internal.signal to
            dev.shunt.ep.kernels,
            dev.shunt.ep;
    exports dev.shunt.comm.internal.system to
            dev.shunt.comm.verbs,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard;

    uses dev.shunt.comm.internal.net.TransportProvider;
}
