import org.jspecify.annotations.NullMarked;

/** Model folders, their conversion and their reshard, for Shunt's commands. It has no API. */
@NullMarked
module dev.shunt.checkpoint {
    requires com.fasterxml.jackson.databind;
    requires dev.shunt.io;
    requires dev.shunt.reshard;
}
