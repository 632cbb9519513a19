package dev.shunt.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.reshard.internal.refit.Baseline;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What one rank asks of a plan.
 *
 * @param errors of the call, which are thrown on all ranks with those of the entries
 * @param role that the entries' tensors have in it
 * @param changes if the plan is to track them
 */
record Request(
        List<Entry> entries,
        List<String> errors,
        Place place,
        Role role,
        @Nullable Changes changes) {
    /** In the communicator that the entries' meshes refer to, of which the plan's may be a part. */
    record Place(int rank, int ranks) {
        static Place in(Communicator communicator) {
            return new Place(communicator.rank(), communicator.size());
        }
    }

    enum Role {
        AS_DECLARED,
        /** Its targets are the sources of other ranks' targets. */
        GIVES_TARGETS,
        TAKES_TARGETS
    }

    /** Without a baseline, every element counts as changed. */
    record Changes(@Nullable Baseline baseline, boolean checksums) {}

    static Request of(List<Entry> entries, List<String> errors, Communicator communicator) {
        return new Request(entries, errors, Place.in(communicator), Role.AS_DECLARED, null);
    }
}
