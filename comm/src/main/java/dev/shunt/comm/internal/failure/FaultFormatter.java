package dev.shunt.comm.internal.failure;

import dev.shunt.comm.internal.system.Deadline;
import java.time.Duration;

/** Puts the faults of one set of kernels into words. */
public interface FaultFormatter {
    /** For kernels that have no operations of their own. */
    FaultFormatter PLAIN = new FaultFormatter() {
        @Override
        public String nameOf(int operation) {
            return "a transfer";
        }

        @Override
        public String describe(Fault fault, Duration timeout) {
            return "a transfer waited " + Deadline.describe(timeout) + " for rank " + fault.subject();
        }
    };

    String nameOf(int operation);

    /** Never an abort or a peer that is gone, which read the same everywhere. */
    String describe(Fault fault, Duration timeout);
}
