package dev.shunt.test;

import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.test.harness.check.CheckFailure;
import dev.shunt.test.suite.common.Case;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Optional;

/** Runs cases and prints a line for each. */
final class SuiteRunner {
    private final RankLauncher launcher;
    private final int mostRanks;
    private final PrintWriter out;
    private int passed;
    private int failed;
    private int skipped;

    SuiteRunner(RankLauncher launcher, int mostRanks, PrintWriter out) {
        this.launcher = launcher;
        this.mostRanks = Math.min(mostRanks, launcher.mostRanks());
        this.out = launcher.speaks()
                ? out
                : new PrintWriter(OutputStream.nullOutputStream(), false, StandardCharsets.UTF_8);
    }

    /** Returns whether none failed. */
    boolean run(List<Case> cases) {
        cases.forEach(this::run);
        out.println(passed + " passed, " + failed + " failed, " + skipped + " skipped");
        return failed == 0;
    }

    private void run(Case test) {
        Optional<String> obstacle =
                test.ranks() > mostRanks ? Optional.of("it needs " + test.ranks() + " ranks") : test.obstacle(launcher);
        if (obstacle.isPresent()) {
            skipped++;
            out.println("SKIP " + test.name() + ": " + obstacle.get());
            return;
        }
        long startNs = System.nanoTime();
        try {
            launcher.run(test.ranks(), test.body());
            passed++;
            out.println("PASS " + test.name() + " (" + (System.nanoTime() - startNs) / 1_000_000 + " ms)");
        } catch (RuntimeException e) {
            failed++;
            out.println("FAIL " + test.name() + ": " + (e instanceof CheckFailure ? e.getMessage() : e));
        }
    }
}
