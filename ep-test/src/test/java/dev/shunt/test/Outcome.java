package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.Commands;
import java.io.PrintWriter;
import java.io.StringWriter;

/** What a run of {@code ep_test} gave. */
record Outcome(int status, String out, String err) {
    static Outcome of(String... arguments) {
        StringWriter out = new StringWriter();
        StringWriter err = new StringWriter();
        int status = Commands.run(new EpTest(), new PrintWriter(out), new PrintWriter(err), arguments);
        return new Outcome(status, out.toString(), err.toString());
    }

    void assertRefused(String cause) {
        assertThat(status).as(err).isEqualTo(2);
        assertThat(err).contains(cause).doesNotContain("Exception", "\tat ");
        assertThat(out).isEmpty();
    }
}
