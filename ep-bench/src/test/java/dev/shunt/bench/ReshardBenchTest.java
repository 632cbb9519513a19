package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.shunt.cli.Commands;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ReshardBenchTest {
    private final StringWriter out = new StringWriter();
    private final StringWriter err = new StringWriter();

    @Test
    void quantizeOnlyTimesBothWaysAgainstTheBytesThatMustMove() throws IOException {
        assertThat(run("--quantize-only --tensor-dims 3,130,200 --recipe fp8 --validate --json"))
                .as(err.toString())
                .isZero();

        List<JsonNode> lines = new ObjectMapper()
                .readerFor(JsonNode.class)
                .<JsonNode>readValues(out.toString())
                .readAll();
        assertThat(lines).extracting(line -> line.get("op").asText()).containsExactly("quantize", "dequantize");
        assertThat(lines).allSatisfy(line -> {
            assertThat(line.get("validated").asBoolean()).isTrue();
            assertThat(line.get("floor_bytes").asLong()).isEqualTo(3 * (130 * 200 * 3 + 4 * 4));
            assertThat(line.get("median_us").asDouble()).isPositive();
        });
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "--recipe fp8 | --quantize-only",
                "--quantize-only | name a recipe",
                "--quantize-only --recipe fp8 --tensor-dims 4,0 | from 1",
                "--quantize-only --recipe fp8 --tensor-dims 9999999,9999999 | there is room for",
                "--quantize-only --recipe fp8 --iterations 0 | --iterations"
            })
    void badUsageIsRefused(String flags, String cause) {
        assertThat(run(flags)).isEqualTo(2);
        assertThat(err.toString()).contains(cause);
    }

    private int run(String flags) {
        String[] words = ("--device cpu --warmup 0 " + flags).split(" ");
        return Commands.run(new ReshardBench(), new PrintWriter(out), new PrintWriter(err), words);
    }
}
