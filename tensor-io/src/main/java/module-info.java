import org.jspecify.annotations.NullMarked;

/** Arrow vectors as tensors; and tensor files, for Shunt's commands. */
@NullMarked
module dev.shunt.io {
    requires com.fasterxml.jackson.databind;
    requires dev.shunt.reshard;
    requires transitive dev.shunt.device;
    requires transitive org.apache.arrow.memory.core;
    requires transitive org.apache.arrow.vector;

    exports dev.shunt.io;
}
