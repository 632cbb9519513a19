package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.cuda.Nvrtc;
import dev.shunt.device.internal.jit.Binary;
import dev.shunt.device.internal.jit.Jit;
import dev.shunt.ep.kernels.internal.KernelShape;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.test.harness.Flood;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;

/** Every kernel template compiles, with no spills. It needs NVRTC but no GPU, and runs when asked for. */
class KernelsCompileTest {
    private static final List<KernelShape> SHAPES = List.of(
            new KernelShape(DType.BF16, 7168, 8, true, true),
            new KernelShape(DType.FP16, 2880, 22, false, true),
            new KernelShape(DType.BF16, 7168, 8, true, false),
            new KernelShape(DType.BF16, 7168, 8, false, false),
            new KernelShape(DType.BF16, 2880, 4, true, false),
            new KernelShape(DType.BF16, 4096, 10, false, false),
            new KernelShape(DType.FP16, 5120, 32, true, false),
            new KernelShape(DType.FP16, 37, 22, false, false),
            new KernelShape(DType.FP32, 1, 1, true, false),
            new KernelShape(DType.FP32, 2048, 6, false, false));

    @TestFactory
    List<DynamicTest> compilesWithNoSpills() {
        Set<KernelSource> sources = new LinkedHashSet<>(List.of(Copy.SOURCE, Flood.SOURCE));
        SHAPES.forEach(shape -> sources.addAll(LowLatency.sourcesOf(shape)));
        SHAPES.forEach(shape -> sources.addAll(HighThroughput.sourcesOf(shape)));
        return sources.stream()
                .map(source -> DynamicTest.dynamicTest(source.instance(), () -> compileForEachArchitecture(source)))
                .toList();
    }

    @Test
    void layoutThatJavaHasWrongDoesNotCompileAndTheLogSaysWhy() {
        Nvrtc compiler = compiler();
        StructLayout swapped = new StructLayout("shunt::bench::CopyArguments");
        swapped.int64("to");
        swapped.int64("from");
        swapped.int64("bytes");
        KernelSource source = new KernelSource(Copy.SOURCE.header(), Copy.SOURCE.instance(), swapped.facts());

        assertThatThrownBy(() -> compiler.compile(Jit.unitOf(source, 90)))
                .isInstanceOf(ShuntException.class)
                .hasMessageContainingAll(
                        "cannot compile shunt::bench::copy", "static assertion failed", "CopyArguments, to");
    }

    private static void compileForEachArchitecture(KernelSource source) {
        Nvrtc compiler = compiler();
        IntStream.of(80, 90, 100).parallel().forEach(architecture -> {
            Binary binary = compiler.compile(
                    Jit.unitOf(source, architecture, "--ptxas-options=-warn-spills", "--ptxas-options=-Werror"));
            assertThat(binary.cubin().getInt(0)).as("ELF's magic number").isEqualTo(0x7f454c46);
        });
    }

    private static Nvrtc compiler() {
        assumeTrue(Boolean.getBoolean("shunt.nvrtc"), "it needs NVRTC; ci/compile-kernels installs that and runs it");
        return new Nvrtc();
    }
}
