import org.jspecify.annotations.NullMarked;

/** Devices, streams, graphs and tensors, on the host and on CUDA. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.device {
    requires com.sun.jna;
    requires dev.shunt.headers;
    requires jdk.jfr;
    requires org.bytedeco.cuda;
    requires transitive org.bytedeco.javacpp;
    requires static transitive org.jspecify;

    exports dev.shunt.device;
    exports dev.shunt.device.internal to
            dev.shunt.ep.balance,
            dev.shunt.quant,
            dev.shunt.comm,
            dev.shunt.comm.verbs,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard,
            dev.shunt.io,
            dev.shunt.checkpoint;
    exports dev.shunt.device.internal.cuda to
            dev.shunt.comm;
    exports dev.shunt.device.internal.environment to
            dev.shunt.comm,
            dev.shunt.comm.verbs;
    exports dev.shunt.device.internal.host to
            dev.shunt.quant,
            dev.shunt.comm,
            dev.shunt.comm.verbs,
            dev.shunt.ep.kernels,
            dev.shunt.reshard,
            dev.shunt.checkpoint;
    exports dev.shunt.internal to
            dev.shunt.ep.balance,
            dev.shunt.quant,
            dev.shunt.comm,
            dev.shunt.ep.kernels,
            dev.shunt.ep,
            dev.shunt.reshard,
            dev.shunt.io;
}
