package dev.shunt.bench.ep;

import dev.shunt.bench.timing.Timer;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.internal.EpGroupImpl;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import java.util.List;
import java.util.Locale;
import java.util.function.IntToLongFunction;

/** What the rank that holds the most of each has allocated, by purpose. */
public record MemoryReport(long staging, long network, long handle, long received, long tokens) {
    /** Collective. */
    public static MemoryReport of(GroupFixture fixture, Step step, Timer timer) {
        EpGroupImpl group = (EpGroupImpl) fixture.group();
        List<long[]> all = timer.gather(new long[] {
            group.segmentBytes(),
            group.regionBytes(),
            group.handleBytes(((AbstractHandle) step.handle()).geometry().handle()),
            step.received().tokens().bytes(),
            step.tokens().bytes()
        });
        IntToLongFunction most =
                index -> all.stream().mapToLong(rank -> rank[index]).max().orElseThrow();
        return new MemoryReport(
                most.applyAsLong(0),
                most.applyAsLong(1),
                most.applyAsLong(2),
                most.applyAsLong(3),
                most.applyAsLong(4));
    }

    public List<String> table() {
        return List.of(
                "memory on a rank",
                row("staging for intranode peers", staging),
                row("staging for internode peers", network),
                row("the handle's routing", handle),
                row("received rows", received),
                row("the experts' output", received),
                row("tokens, out and back", 2 * tokens));
    }

    private static String row(String purpose, long bytes) {
        return String.format(Locale.ROOT, "  %-24s %10s", purpose, Sizes.describe(bytes));
    }

    public void describe(JsonLine line) {
        line.with("staging_bytes", staging + network)
                .with("handle_bytes", handle)
                .with("received_bytes", received);
    }
}
