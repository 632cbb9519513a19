package dev.shunt.bench.ep;

import dev.shunt.cli.option.Choice;
import java.util.List;

/** What {@code ep_bench} repeats and times. */
public enum Timing {
    /** Each operation alone, over warm caches. */
    OPERATIONS,
    /** Route, dispatch and combine in turn. */
    STEP,
    /** The same, with work that empties L2 before dispatch and before combine. That work's own time is left out. */
    IN_LAYER;

    public static final class Names extends Choice<Timing> {
        Names() {
            List.of(values()).forEach(timing -> add(timing, nameOf(timing)));
        }
    }
}
