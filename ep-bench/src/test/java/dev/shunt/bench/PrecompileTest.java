package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.cli.Shunt;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.cuda.Nvrtc;
import dev.shunt.device.internal.host.HostBackend;
import dev.shunt.device.internal.jit.Jit;
import dev.shunt.device.internal.jit.KernelCache;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PrecompileTest {
    private final StringWriter err = new StringWriter();

    @Test
    void cacheThenHoldsEveryKernelThatARunLoads(@TempDir Path cache) throws IOException {
        assumeTrue(Boolean.getBoolean("shunt.nvrtc"), "it needs NVRTC; ci/compile-kernels installs that and runs it");
        assertThat(run(new Shunt(), "precompile --arch 9.0 -d 136 -k 3 -L em --cache-dir " + cache))
                .as(err.toString())
                .isZero();
        List<Path> precompiled = filesIn(cache);

        // The host backend is asked for the same kernels as a GPU's.
        List<KernelSource> earlier = HostBackend.INSTANCE.loadedSources();
        for (String flags : List.of("--ranks 1", "--ranks 5 --workspace", "--ranks 3 -a ht")) {
            assertThat(run(new EpBench(), "--device cpu -d 136 -k 3 -e 20 -t 40 -w 0 -i 1 " + flags))
                    .isZero();
        }
        List<KernelSource> loaded = HostBackend.INSTANCE.loadedSources().stream()
                .filter(source -> !earlier.contains(source) && !source.header().startsWith("bench/"))
                .toList();
        new Jit(new Nvrtc(), new KernelCache(cache)).buildAll(loaded, 90);

        assertThat(loaded).hasSizeGreaterThanOrEqualTo(5);
        assertThat(filesIn(cache)).isEqualTo(precompiled);
    }

    @ParameterizedTest
    @CsvSource({
        "--arch sm_70 -d 64 -k 2, sm_80 or later",
        "--arch hopper -d 64 -k 2, sm_80 or later",
        "--arch sm_90 -d 64 -k 65, 64",
        "--arch sm_90 -d 64 -k 2 -a ht -L rm, rm is for ll",
        "-d 64 -k 2, --arch"
    })
    void badUsageGetsStatusTwoEvenWithoutACompiler(String flags, String cause) {
        assertThat(run(new Shunt(), "precompile " + flags)).isEqualTo(Commands.BAD_INPUT);
        assertThat(err.toString()).contains(cause);
    }

    private static List<Path> filesIn(Path folder) throws IOException {
        try (Stream<Path> files = Files.walk(folder)) {
            return files.sorted().toList();
        }
    }

    private int run(BaseCommand command, String flags) {
        return Commands.run(command, new PrintWriter(new StringWriter()), new PrintWriter(err), flags.split(" "));
    }
}
