package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.test.suite.Suite;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class EpTestCommandTest {
    @ParameterizedTest
    @ValueSource(
            strings = {
                "-a LL -L RM -t 5 -d 37 -e 30 --ranks 8 -r",
                "-L em -s both -c -g --datatype fp16 -d 64",
                "-L rank-major -s combine -g -r --zcopy --topk-idx-int32 --expert-id-kind global -d 64",
                "-e 3 --transfer push -s dispatch -d 8",
                "-a ht -c -r -q -g -d 64 --expert-major-alignment 8 --weights-in-combine",
                "-a HT -L fl -s both -c -g -d 37 --chunk-tokens 5 --user-handle-mem --zcopy"
            })
    void flagsCombine(String flags) {
        Outcome outcome = Outcome.of(("--device cpu " + flags).split(" "));

        assertThat(outcome.status()).as(outcome.err()).isZero();
        assertThat(outcome.out()).startsWith("PASS");
        assertThat(outcome.err()).contains("using cpu");
    }

    @ParameterizedTest
    @CsvSource({
        "-t 0, maxTokens must be from 1",
        "-k 65 -e 128, topK must be from 1 to 64",
        "-k 9 -e 8, only 8 experts",
        "-L sideways, is not one of",
        "--ranks 0, --ranks must be from 1",
        "--device tpu, is not one of",
        "--frobnicate, Unknown option",
        "--list, needs --suite",
        "-q, needs -a ht",
        "-L fl, use RANK_MAJOR",
        "--suite -t 4, no effect with --suite",
        "--suite --filter nothing-like-it, no case",
        "--layer in, needs --output",
        "-t 100000 -d 100000 -e 512, this case needs"
    })
    void badUsageGetsStatusTwoAndAMessage(String flags, String cause) {
        Outcome.of(flags.split(" ")).assertRefused(cause);
    }

    @Test
    void suiteCanBeListedFilteredAndCapped() {
        assertThat(Outcome.of("--suite", "--list").out().lines().distinct()).hasSameSizeAs(Suite.cases());
        String sample = Outcome.of("--suite", "--list", "--sample", "7").out();
        assertThat(sample)
                .hasLineCount(7)
                .isEqualTo(Outcome.of("--suite", "--list", "--sample", "7").out());
        assertThat(Outcome.of("--suite", "--device", "cpu", "--filter", "SHAPE/ranks=", "--ranks", "3")
                        .out())
                .contains("SKIP shape/ranks=8: it needs 8 ranks", "6 passed, 0 failed, 4 skipped");
    }
}
