import org.jspecify.annotations.NullMarked;

/** Tensor files, for Shunt's commands. */
@NullMarked
module dev.shunt.io {
    requires com.fasterxml.jackson.databind;
    requires dev.shunt.reshard;
}
