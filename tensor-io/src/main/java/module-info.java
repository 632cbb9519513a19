import org.jspecify.annotations.NullMarked;

/** Arrow vectors as tensors, and safetensors files. */
@NullMarked
@SuppressWarnings("module") // it exports to modules that are built after it
module dev.shunt.io {
    requires com.fasterxml.jackson.databind;
    requires transitive dev.shunt.device;
    requires transitive org.apache.arrow.memory.core;
    requires transitive org.apache.arrow.vector;

    exports dev.shunt.io;
    exports dev.shunt.io.internal.file to
            dev.shunt.checkpoint;
    exports dev.shunt.io.internal.safetensors to
            dev.shunt.checkpoint;
}
