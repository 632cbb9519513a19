package dev.shunt.reshard.internal.plan;

import dev.shunt.device.internal.Trace;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Collectors;

/** Words the errors of a plan. */
public final class PlanErrors {
    private static final int MOST_SHOWN = 1000;

    private PlanErrors() {}

    public static void throwIfAny(int rank, List<String> errors) {
        if (!errors.isEmpty()) {
            String more = errors.size() > MOST_SHOWN ? "\n  and " + (errors.size() - MOST_SHOWN) + " more" : "";
            throw Trace.error(
                    new IllegalArgumentException("rank " + rank + ": the reshard is refused, and nothing has moved:\n  "
                            + errors.stream().limit(MOST_SHOWN).collect(Collectors.joining("\n  ")) + more));
        }
    }

    /** For a check whose message is a sentence of its own. */
    public static <T> T explained(Supplier<T> check) {
        try {
            return check.get();
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException("is refused: " + e.getMessage(), e);
        }
    }
}
