package dev.shunt.test.harness.stress;

import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.reference.Batch;
import java.util.Set;
import java.util.function.IntFunction;

/**
 * Rank 1 skips a dispatch and rank 3 a combine, in graphs. The others must stay right, those two must get an error when
 * they wake, and after {@code readmit} all must be right again.
 */
public final class MaskScenario {
    public static final int LEAST_RANKS = 4;

    private static final int SKIPS_DISPATCH = 1;
    private static final int SKIPS_COMBINE = 3;

    private final GroupFixture fixture;
    private final Step step;
    private final IntFunction<Batch> batches;
    private final int rank;
    private final Graph dispatch;
    private final Graph combine;

    /** The group must have masking. Each rank's tokens must be as many in every one of {@code batches}. */
    public MaskScenario(GroupFixture fixture, Step step, IntFunction<Batch> batches) {
        this.fixture = fixture;
        this.step = step;
        this.batches = batches;
        rank = fixture.communicator().rank();
        step.load(batches.apply(0));
        dispatch = fixture.capture(() -> {
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
        });
        combine = fixture.capture(() -> step.combine(fixture.stream()));
    }

    /** Collective. */
    public void run() {
        Set<Integer> one = Set.of(SKIPS_DISPATCH);
        Set<Integer> both = Set.of(SKIPS_DISPATCH, SKIPS_COMBINE);
        round(1, Set.of(), Set.of());
        round(2, one, one);
        round(3, one, both);
        round(4, both, both);
        fixture.communicator().barrier();
        if (both.contains(rank)) {
            wake();
        }
        fixture.group().readmit();
        round(5, Set.of(), Set.of());
        round(6, Set.of(), Set.of());
    }

    private void round(int seed, Set<Integer> outOfDispatch, Set<Integer> outOfCombine) {
        step.load(batches.apply(seed));
        step.leaveOut(outOfDispatch);
        fixture.communicator().barrier(); // loading and checking may take longer than the group's deadline
        if (!outOfDispatch.contains(rank)) {
            dispatch.launch(fixture.stream());
        }
        if (outOfCombine.contains(rank)) {
            return;
        }
        combine.launch(fixture.stream());
        step.checkErrors();
        Expect.equal(fixture.maskedRanks(), outOfCombine, "rank " + rank + ": the masked ranks in round " + seed);
        step.checkDispatch();
        step.checkCombineWithout(outOfCombine);
    }

    // The operation that it skipped may still find all its rows; the next one cannot.
    private void wake() {
        if (rank == SKIPS_COMBINE) {
            combine.launch(fixture.stream());
        }
        dispatch.launch(fixture.stream());
        combine.launch(fixture.stream());
        Expect.refusal(ShuntException.class, step::checkErrors, "rank " + rank + " masked by rank", "readmit");
        Expect.that(fixture.maskedRanks().contains(rank), "rank " + rank + " knows that it is masked");
    }
}
