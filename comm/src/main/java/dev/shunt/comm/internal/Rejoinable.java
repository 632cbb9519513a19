package dev.shunt.comm.internal;

import java.util.Map;
import java.util.Set;

/** What is made on an elastic communicator, and so has a part in each admission. */
public interface Rejoinable {
    /** What a new process's counterpart must have alike, under the names that an error shows. */
    Map<String, ?> settings();

    /** Whether it has masked a rank that is not vacant, or has itself been masked. It does not synchronize. */
    boolean hasMasked();

    /**
     * Part of a collective, while no kernel runs: goes on with every rank that is not vacant.
     *
     * @param newcomers the ranks that have missed steps, and so know nothing of what the others have agreed
     */
    void restart(String call, Set<Integer> newcomers);
}
