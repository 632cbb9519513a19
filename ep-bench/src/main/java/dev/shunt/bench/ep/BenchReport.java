package dev.shunt.bench.ep;

import dev.shunt.bench.file.ArrowRows;
import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Slowdowns;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.cli.option.Choice;
import dev.shunt.comm.Communicator;
import dev.shunt.ep.config.EpConfig;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Prints the results of {@code ep_bench}: as a table or JSON lines, and to an Arrow file if one is named. */
public record BenchReport(
        BenchFlags flags,
        PrintWriter out,
        boolean json,
        @Nullable Path arrowFile) {
    /** What a run has found besides its times. The slowdowns are by operation. */
    record Findings(MemoryReport memory, double imbalance, Map<String, Slowdowns> slowdowns) {}

    void print(List<Measurement> results, Findings findings, Communicator communicator, Setup setup) {
        EpConfig config = setup.config();
        if (arrowFile != null) {
            ArrowRows.write(
                    arrowFile,
                    results.stream()
                            .flatMap(result -> result.samples(jsonOf(result, findings, communicator, setup)).stream())
                            .toList());
        }
        if (json) {
            results.forEach(result -> out.println(jsonOf(result, findings, communicator, setup)));
            return;
        }
        out.println(flags.options().describe(config, communicator.size()) + ", on "
                + communicator.device().name());
        out.println(Measurement.HEADING);
        results.forEach(result -> out.println(result.tableRow()));
        results.forEach(result -> result.swapMicros()
                .ifPresent(micros -> out.printf(
                        Locale.ROOT,
                        "a plain swap of %s's bytes on the network takes %.1f us%n",
                        result.op(),
                        micros)));
        out.printf(Locale.ROOT, "the busiest rank has %.3f times the mean of the rows%n", findings.imbalance);
        findings.slowdowns.forEach((op, both) -> out.printf(
                Locale.ROOT,
                "side by side, %s takes %.2f times as long, and a GEMM %.2f%n",
                op,
                both.operation(),
                both.gemm()));
        findings.memory.table().forEach(out::println);
        if (flags.maskTest()) {
            out.println("mask test passed: right without ranks 1 and 3, and after readmitting them");
        }
        out.println(flags.validate() ? "validated on fresh input" : "not validated; add -V");
    }

    private JsonLine jsonOf(Measurement result, Findings findings, Communicator communicator, Setup setup) {
        EpConfig config = setup.config();
        JsonLine line = result.openLine(communicator.device(), communicator.size(), flags.validate())
                .with("algorithm", flags.options().algorithm())
                .with("layout", Choice.nameOf(flags.options().layout()))
                .with("tokens", config.maxTokens())
                .with("hidden", config.hidden())
                .with("top_k", config.topK())
                .with("experts", config.experts())
                .with("datatype", Choice.nameOf(config.dtype()))
                .with("zcopy", setup.usage().expertsInWindow())
                .with("workspace", flags.options().hasWorkspace())
                .with("timing", Choice.nameOf(flags.timing()))
                .with("split", Choice.nameOf(flags.split()))
                .with("masking", config.masking())
                .with("mask_test", flags.maskTest())
                .with("dynamic_tokens", setup.usage().exact())
                .with(
                        "expert_major_alignment",
                        flags.options().handle(config.hidden()).alignment())
                .with("max_num_sms", config.maxSms().orElse(0));
        flags.options().quantization().describe(line);
        flags.workload().describe(line, config);
        line.with("imbalance", findings.imbalance);
        result.describe(line);
        findings.memory.describe(line);
        Slowdowns both = findings.slowdowns.get(result.op());
        if (both != null) {
            line.with("slowdown", both.operation()).with("gemm_slowdown", both.gemm());
        }
        return line;
    }
}
