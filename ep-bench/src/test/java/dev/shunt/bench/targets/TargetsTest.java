package dev.shunt.bench.targets;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.Commands;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;

class TargetsTest {
    private final StringWriter out = new StringWriter();

    @Test
    void rowIsMissedOnItsOwnSideOfTheTarget() {
        Goal time = new Goal("time", Goal.Unit.MICROS, 10, runs -> Goal.Result.alone(0));
        Goal rate = new Goal("rate", Goal.Unit.PER_SM, 40, runs -> Goal.Result.alone(0));
        assertThat(List.of(time.rowOf(Goal.Result.alone(10.1)), rate.rowOf(Goal.Result.alone(39))))
                .allMatch(row -> row.endsWith("MISSED"));
        assertThat(List.of(time.rowOf(Goal.Result.alone(10)), rate.rowOf(Goal.Result.alone(41))))
                .noneMatch(row -> row.endsWith("MISSED"));
    }

    @Test
    void commandRunsOnceAndItsLinesAreKept() {
        Runs runs = new Runs(true);
        String command = "ep_bench --device cpu --ranks 2 -a ht -t 8 -d 64 -e 16 -w 0 -i 1";
        assertThat(runs.of(command).floorBytes())
                .isEqualTo(2 * runs.of(command, "combine").floorBytes())
                .isEqualTo(2 * 2 * 8 * 9 * 128);
        assertThat(runs.lines()).hasSize(3).allMatch(line -> line.contains("\"validated\":true"));
    }

    @Test
    void documentedModelIsTheComputedOne() throws IOException {
        assertThat(run("--model")).isZero();
        assertThat(Files.readString(Path.of("../docs/performance.md"))).contains(out.toString());
    }

    @Test
    void filterThatMatchesNothingIsRefused() {
        assertThat(run("--filter", "nonesuch")).isEqualTo(Commands.BAD_INPUT);
    }

    private int run(String... arguments) {
        return Commands.run(new Targets(), new PrintWriter(out), new PrintWriter(new StringWriter()), arguments);
    }
}
