package dev.shunt.comm.verbs;

import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.ShuntException;

/** Turns the shim's results into exceptions. */
final class VerbsErrors {
    private VerbsErrors() {}

    /** Returns a call's result, unless that is an error. */
    static long check(long result, String what) {
        if (result < 0) {
            String limit = ProcessLimits.lockedMemory().orElse("unknown");
            String hint = result == -Ibverbs.ENOMEM && !limit.equals("unlimited")
                    ? "; RDMA locks its memory, so raise ulimit -l from " + limit + " to unlimited"
                    : "";
            throw new ShuntException(what + " failed: " + Ibverbs.errorText((int) -result) + hint);
        }
        return result;
    }
}
