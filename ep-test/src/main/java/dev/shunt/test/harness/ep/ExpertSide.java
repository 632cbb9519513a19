package dev.shunt.test.harness.ep;

import dev.shunt.ep.Received;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.SumOrder;

/** The guarded tensors that dispatch fills and combine reads, and what each must hold. */
interface ExpertSide {
    /** Makes room for a batch, and poisons what dispatch fills. */
    void load(Batch batch);

    /** Writes the experts' output for the loaded batch. */
    void writeExpertOutput();

    Received received();

    GuardedTensor expertOutput();

    /** The rows that the loaded batch delivers here, with any padding. */
    long rows();

    SumOrder sumOrder();

    void checkDispatch();
}
