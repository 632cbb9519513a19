package dev.shunt.cli.command;

import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.option.AlgorithmNames;
import dev.shunt.cli.option.FloatNames;
import dev.shunt.cli.option.LayoutNames;
import dev.shunt.cli.option.QuantizationOptions;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.cuda.Nvrtc;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.device.internal.jit.Jit;
import dev.shunt.device.internal.jit.KernelCache;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.HandleKernels;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The {@code shunt precompile} command. */
@Command(
        name = "precompile",
        description = {
            "Compiles the kernels of dispatch and combine into the cache. It needs NVRTC, but no GPU.",
            "Lists are joined by commas, and every combination is compiled. Ranks, experts and tokens do not matter."
        })
public final class PrecompileCommand extends BaseCommand {
    @Option(
            names = "--arch",
            required = true,
            split = ",",
            paramLabel = "sm_90",
            description = "The GPUs' architectures: sm_80 for A100, sm_90 for H100 and H200, sm_100 for B200.")
    private List<String> architectures = List.of();

    @Option(
            names = {"-d", "--hidden"},
            required = true,
            split = ",",
            paramLabel = "N",
            description = "The hidden sizes.")
    private List<Integer> hiddenSizes = List.of();

    @Option(
            names = {"-k", "--top-k"},
            required = true,
            split = ",",
            paramLabel = "N",
            description = "Experts for each token.")
    private List<Integer> topKs = List.of();

    @Option(
            names = {"-a", "--algorithm"},
            split = ",",
            paramLabel = "ll|ht",
            converter = AlgorithmNames.class,
            description = "The algorithms; both by default.")
    private List<Algorithm> algorithms = List.of(Algorithm.values());

    @Option(
            names = {"-L", "--layout"},
            split = ",",
            paramLabel = "em|rm|fl",
            converter = LayoutNames.class,
            description = "The layouts; by default, all that each algorithm has.")
    private List<Layout> layouts = List.of(Layout.values());

    @Option(
            names = "--datatype",
            paramLabel = "bf16|fp16|fp32",
            converter = FloatNames.class,
            description = "The type of tokens; bf16 by default.")
    private DType dtype = DType.BF16;

    @Mixin
    private QuantizationOptions quantization;

    @Option(names = "--internode", description = "For jobs on several nodes, instead of one.")
    private boolean internode;

    @Option(names = "--masking", description = "For low-latency groups that mask.")
    private boolean masking;

    @Option(names = "--cache-dir", paramLabel = "FOLDER", description = "Instead of SHUNT_CACHE_DIR or ~/.cache/shunt.")
    private @Nullable Path folder;

    @Override
    protected int execute() {
        List<Integer> targets = architectures.stream()
                .map(PrecompileCommand::numberOf)
                .distinct()
                .toList();
        List<KernelSource> sources = sources();
        Path directory = Objects.requireNonNullElseGet(folder, Settings.ofEnvironment()::cacheDirectory);
        KernelCache cache = new KernelCache(directory);
        Nvrtc compiler = new Nvrtc();
        Jit jit = new Jit(compiler, cache);
        for (int architecture : targets) {
            jit.buildAll(sources, architecture);
            cache.writeFailure().ifPresent(cause -> {
                throw new ShuntException("cannot write the kernel cache in " + directory + " (" + cause
                        + "); choose another --cache-dir");
            });
            out().println(sources.size() + " kernels for sm_" + architecture + ", by " + compiler.version()
                    + ", are in " + directory);
        }
        return Commands.SUCCESS;
    }

    private static int numberOf(String architecture) {
        String digits = architecture.strip().replaceAll("(?i)^sm_?|a$|\\.", "");
        if (!digits.matches("[89][0-9]|1[0-9]{2}")) {
            throw new IllegalArgumentException(
                    "--arch must name sm_80 or later, such as sm_90 or 9.0, but is '" + architecture + "'");
        }
        return Integer.parseInt(digits);
    }

    private List<KernelSource> sources() {
        List<KernelSource> sources = new ArrayList<>();
        for (Algorithm algorithm : algorithms) {
            Layout lacking = algorithm == Algorithm.LOW_LATENCY ? Layout.FLAT : Layout.RANK_MAJOR;
            for (Layout layout : layouts.stream().filter(one -> one != lacking).toList()) {
                hiddenSizes.forEach(hidden -> topKs.forEach(
                        topK -> sources.addAll(HandleKernels.sourcesOf(geometryOf(algorithm, layout, hidden, topK)))));
            }
        }
        if (sources.isEmpty()) {
            throw new IllegalArgumentException(
                    "no algorithm of " + algorithms + " has a layout of " + layouts + "; rm is for ll, and fl for ht");
        }
        return sources.stream().distinct().toList();
    }

    private Geometry geometryOf(Algorithm algorithm, Layout layout, int hidden, int topK) {
        EpConfig.Builder config =
                algorithm == Algorithm.LOW_LATENCY ? EpConfig.lowLatency().masking(masking) : EpConfig.highThroughput();
        return Geometry.of(
                config.experts(2)
                        .maxTokens(1)
                        .hidden(hidden)
                        .topK(topK)
                        .dtype(dtype)
                        .build(),
                List.of(0, internode ? 1 : 0),
                quantization.applyTo(HandleConfig.of(layout), hidden));
    }
}
