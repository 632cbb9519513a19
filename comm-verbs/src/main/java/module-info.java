import org.jspecify.annotations.NullMarked;

/** The libibverbs transport. Put it on the path; there is nothing to call. */
@NullMarked
module dev.shunt.comm.verbs {
    requires dev.shunt.comm;
    requires org.bytedeco.javacpp;

    opens dev.shunt.comm.verbs to
            org.bytedeco.javacpp;

    provides dev.shunt.comm.internal.net.TransportProvider with
            dev.shunt.comm.verbs.VerbsProvider;
}
