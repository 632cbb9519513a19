package dev.shunt.test.harness;

import dev.shunt.ep.Received;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Summing;

/** The guarded tensors that dispatch fills and combine reads, and what each must hold. */
interface ExpertSide {
    /** Poisons what dispatch fills, and writes the experts' output for a batch. */
    void load(Batch batch);

    Received received();

    GuardedTensor expertOutput();

    /** The rows that the loaded batch delivers here, with any padding. */
    long rows();

    Summing summing();

    void checkDispatch();
}
