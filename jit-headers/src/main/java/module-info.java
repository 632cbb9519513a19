import org.jspecify.annotations.NullMarked;

/** The CUDA C++ bundle. Not for direct use. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.headers {
    requires static org.jspecify;

    exports dev.shunt.headers to
            dev.shunt.device;
}
