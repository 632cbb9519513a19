package dev.shunt.device.internal.jit;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.Trace;
import dev.shunt.device.internal.jit.KernelCompiler.Unit;
import dev.shunt.headers.HeaderBundle;
import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Builds kernels from the header bundle, through the disk cache. It knows nothing of what they do. */
public final class Jit {
    private static final Logger LOG = System.getLogger("dev.shunt");

    // No contraction, flushing or approximation: a GPU must give the host's bytes.
    private static final List<String> OPTIONS =
            List.of("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--generate-line-info");

    private final KernelCompiler compiler;
    private final KernelCache cache;

    public Jit(KernelCompiler compiler, KernelCache cache) {
        this.compiler = compiler;
        this.cache = cache;
    }

    /** What the compiler is given for {@code source}, where {@code architecture} is 90 for sm_90. */
    public static Unit unitOf(KernelSource source, int architecture, String... moreOptions) {
        StringBuilder text = new StringBuilder("#include \"" + source.header() + "\"\n");
        source.facts().stream()
                .distinct()
                .forEach(fact -> text.append("static_assert(" + fact.expression() + " == " + fact.value() + "ll);\n"));
        List<String> options = new ArrayList<>(OPTIONS);
        // From sm_100, the FP4 conversions are only in the variant that later GPUs need not run.
        options.add("--gpu-architecture=sm_" + architecture + (architecture >= 100 ? "a" : ""));
        options.addAll(List.of(moreOptions));
        return new Unit(
                text.toString(), HeaderBundle.withIncludes(source.header()), source.instance(), architecture, options);
    }

    /** Builds the kernels side by side, on as many threads as there are processors. */
    public List<Binary> buildAll(List<KernelSource> sources, int architecture) {
        ExecutorService threads = Executors.newFixedThreadPool(
                Runtime.getRuntime().availableProcessors(), task -> new Thread(task, "shunt-jit"));
        List<CompletableFuture<Binary>> builds = sources.stream()
                .map(source -> CompletableFuture.supplyAsync(() -> build(unitOf(source, architecture)), threads))
                .toList();
        try {
            return builds.stream().map(CompletableFuture::join).toList();
        } catch (CompletionException e) {
            Throwable cause = requireNonNull(e.getCause());
            throw new ShuntException(String.valueOf(cause.getMessage()), cause);
        } finally {
            threads.shutdownNow();
        }
    }

    public Binary build(Unit unit) {
        List<String> key = new ArrayList<>(List.of(compiler.version(), unit.text(), unit.instance()));
        key.addAll(unit.options());
        unit.headers().forEach((name, text) -> key.addAll(List.of(name, text)));
        return cache.get(key, () -> {
            long startNs = System.nanoTime();
            Binary binary = Trace.compilation(unit.instance(), () -> compiler.compile(unit));
            if (unit.architecture() <= ZeroingHazard.LAST_ARCHITECTURE) {
                ZeroingHazard.mend(binary.cubin());
            }
            LOG.log(
                    Level.DEBUG,
                    "compiled " + unit.instance() + " in " + (System.nanoTime() - startNs) / 1_000_000 + " ms");
            return binary;
        });
    }
}
