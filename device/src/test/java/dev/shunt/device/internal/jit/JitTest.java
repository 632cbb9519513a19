package dev.shunt.device.internal.jit;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.jit.KernelCompiler.Unit;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class JitTest {
    private static final Unit UNIT = new Unit("text", Map.of("a.cuh", "body"), "kernel<1>", 90, List.of("sm_90"));

    private final AtomicInteger compilations = new AtomicInteger();

    @TempDir
    Path directory;

    @Test
    void anotherProcessFindsTheEntry() {
        Binary first = jit("1").build(UNIT);

        assertThat(jit("1").build(UNIT)).isEqualTo(first);
        assertThat(compilations).hasValue(1);
    }

    @Test
    void everythingThatCanChangeTheCodeIsInTheKey() {
        jit("1").build(UNIT);
        jit("2").build(UNIT);
        jit("1").build(new Unit("other", UNIT.headers(), UNIT.instance(), 90, UNIT.options()));
        jit("1").build(new Unit(UNIT.text(), Map.of("a.cuh", "edited"), UNIT.instance(), 90, UNIT.options()));
        jit("1").build(new Unit(UNIT.text(), UNIT.headers(), "kernel<2>", 90, UNIT.options()));
        jit("1").build(new Unit(UNIT.text(), UNIT.headers(), UNIT.instance(), 90, List.of("sm_80")));

        assertThat(compilations).hasValue(6);
    }

    @Test
    void whatIsCachedHasNoZeroingHazard() {
        KernelCompiler faulty = new KernelCompiler() {
            @Override
            public String version() {
                return "faulty";
            }

            @Override
            public Binary compile(Unit unit) {
                return new Binary("kernel", ZeroingHazardTest.code(ZeroingHazardTest.FAULTY));
            }
        };
        new Jit(faulty, new KernelCache(directory)).build(UNIT);

        assertThat(new Jit(faulty, new KernelCache(directory)).build(UNIT).cubin())
                .isEqualTo(ZeroingHazardTest.code(ZeroingHazardTest.mended()));
    }

    @Test
    void unitHasTheArchitectureAndEveryHeaderThatIsIncluded() {
        Unit unit = Jit.unitOf(new KernelSource("comm/wait_guard.cuh", "kernel", List.of()), 100);

        assertThat(unit.options()).contains("--gpu-architecture=sm_100a");
        assertThat(unit.headers()).containsKeys("comm/wait_guard.cuh", "core/ordering.cuh", "core/types.cuh");
    }

    @Test
    void entryThatIsCutShortOrHasABitFlippedAnywhereIsCompiledAgain() throws IOException {
        Binary sound = jit("1").build(UNIT);
        Path entry = entries().get(0);
        byte[] bytes = Files.readAllBytes(entry);
        for (int at = 0; at < bytes.length; at++) {
            byte[] flipped = bytes.clone();
            flipped[at] ^= 0x40;
            for (byte[] damaged : List.of(flipped, Arrays.copyOf(bytes, at))) {
                Files.write(entry, damaged);
                assertThat(jit("1").build(UNIT)).isEqualTo(sound);
                assertThat(entry).hasBinaryContent(bytes);
            }
        }
    }

    @Test
    void writersThatRaceLeaveOneSoundEntry() throws IOException {
        List<CompletableFuture<Binary>> builds = IntStream.range(0, 16)
                .mapToObj(i ->
                        CompletableFuture.supplyAsync(() -> jit("1").build(UNIT), task -> new Thread(task).start()))
                .toList();

        assertThat(builds.stream().map(CompletableFuture::join).distinct()).hasSize(1);
        assertThat(entries()).hasSize(1);
        compilations.set(0);
        jit("1").build(UNIT);
        assertThat(compilations).hasValue(0);
    }

    @Test
    void cacheThatCannotBeWrittenOnlyCostsTime() throws IOException {
        directory = Files.createFile(directory.resolve("file")).resolve("cache");

        assertThat(jit("1").build(UNIT)).isEqualTo(jit("1").build(UNIT));
        assertThat(compilations).hasValue(2);
    }

    private List<Path> entries() throws IOException {
        try (var files = Files.list(directory)) {
            return files.toList();
        }
    }

    private Jit jit(String version) {
        KernelCompiler compiler = new KernelCompiler() {
            @Override
            public String version() {
                return version;
            }

            @Override
            public Binary compile(Unit unit) {
                compilations.incrementAndGet();
                return new Binary("symbol", StandardCharsets.UTF_8.encode(unit.instance()));
            }
        };
        return new Jit(compiler, new KernelCache(directory));
    }
}
