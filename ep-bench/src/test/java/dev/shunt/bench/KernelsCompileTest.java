package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.bench.ep.Permutation;
import dev.shunt.bench.timing.Clock;
import dev.shunt.bench.timing.Copy;
import dev.shunt.bench.timing.Evictor;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.cuda.Nvrtc;
import dev.shunt.device.internal.jit.Binary;
import dev.shunt.device.internal.jit.Jit;
import dev.shunt.device.internal.jit.ZeroingHazard;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.counters.CountersKernel;
import dev.shunt.ep.kernels.internal.ht.KernelSet;
import dev.shunt.ep.kernels.internal.ht.StepBarrier;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.ll.LowLatencyShape;
import dev.shunt.ep.kernels.internal.mask.RerouteKernel;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.ConvertKernel;
import dev.shunt.quant.internal.MatrixKernels;
import dev.shunt.quant.internal.QuantizerTypes;
import dev.shunt.reshard.internal.run.ProgramLauncher;
import dev.shunt.test.harness.check.SmHolder;
import dev.shunt.test.harness.stress.DeviceCheck;
import dev.shunt.test.harness.stress.RingFlood;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;

/** Every kernel template compiles, with no spills. It needs NVRTC but no GPU, and runs when asked for. */
class KernelsCompileTest {
    private static final List<Integer> ARCHITECTURES = List.of(80, 90, 100);
    private static final int AT_ONCE = 12;
    private static final List<KernelShape> SHAPES = List.of(
            new KernelShape(RowFormat.plain(DType.BF16, 7168), 8, true, true),
            new KernelShape(RowFormat.plain(DType.FP16, 2880), 22, false, true),
            new KernelShape(RowFormat.plain(DType.BF16, 7168), 8, true, false),
            new KernelShape(RowFormat.plain(DType.BF16, 7168), 8, false, false),
            new KernelShape(RowFormat.plain(DType.BF16, 2880), 4, true, false),
            new KernelShape(RowFormat.plain(DType.BF16, 4096), 10, false, false),
            new KernelShape(RowFormat.plain(DType.FP16, 5120), 32, true, false),
            new KernelShape(RowFormat.plain(DType.BF16, 4096), 64, true, false),
            new KernelShape(RowFormat.plain(DType.FP16, 37), 22, false, false),
            new KernelShape(RowFormat.plain(DType.FP32, 1), 1, true, false),
            new KernelShape(RowFormat.plain(DType.FP32, 2048), 6, false, false));

    private static final HandleConfig PLAIN = HandleConfig.of(Layout.EXPERT_MAJOR);
    private static final HandleConfig FP8 = PLAIN.withQuantizedDispatch(Recipe.fp8(1, 128));
    private static final HandleConfig MXFP8 = PLAIN.withQuantizedDispatch(Recipe.mxfp8());
    private static final HandleConfig FORWARDED =
            PLAIN.withForwardedDispatch(new Forwarding(DType.FP4X2, DType.E4M3, 180));
    private static final List<Recipe> OTHER_RECIPES =
            List.of(Recipe.fp8(1, 128).withE8m0Scales(), Recipe.nvfp4(1), Recipe.fp8PerToken(), Recipe.fp8PerTensor(1));
    private static final List<KernelShape> DISPATCHES = List.of(
            new KernelShape(RowFormat.ofDispatch(DType.BF16, 7168, FP8), 8, true, false),
            new KernelShape(RowFormat.ofDispatch(DType.BF16, 7168, MXFP8), 8, true, true),
            new KernelShape(RowFormat.ofDispatch(DType.BF16, 4096, MXFP8), 8, false, false),
            new KernelShape(RowFormat.ofDispatch(DType.BF16, 2880, FORWARDED), 4, true, false),
            new KernelShape(RowFormat.ofDispatch(DType.FP32, 37, FP8), 22, false, false),
            new KernelShape(RowFormat.ofDispatch(DType.BF16, 2880, FORWARDED), 4, false, true));
    private static final List<KernelShape> COMBINES = List.of(
            new KernelShape(RowFormat.ofCombine(DType.BF16, 7168, CombineFormat.FP8), 8, true, true),
            new KernelShape(RowFormat.ofCombine(DType.BF16, 7168, CombineFormat.NVFP4), 8, true, true),
            new KernelShape(RowFormat.ofCombine(DType.FP16, 2880, CombineFormat.NVFP4), 4, false, false),
            new KernelShape(RowFormat.ofCombine(DType.FP32, 2048, CombineFormat.FP8), 6, true, false));
    private static final List<Recipe> RECIPES = List.of(
            Recipe.fp8(1, 128), Recipe.fp8(128, 1), Recipe.fp8(128, 128), Recipe.mxfp8(), Recipe.fp8(1, Recipe.WHOLE));

    private static void addMaskingAndReplicas(Set<KernelSource> sources) {
        for (boolean multiNode : List.of(false, true)) {
            LowLatencyShape masking = new LowLatencyShape(
                    new KernelShape(RowFormat.plain(DType.BF16, 7168), 8, !multiNode, multiNode),
                    true,
                    true,
                    multiNode);
            sources.addAll(List.of(
                    CountersKernel.sourceOf(multiNode), masking.dispatchSource(), masking.combineSource(false)));
            KernelShape shape = masking.base();
            sources.addAll(KernelSet.routingSources(shape, true));
            sources.addAll(List.of(KernelSet.dispatchSource(shape, true), KernelSet.combineSource(shape, true, false)));
            sources.addAll(List.of(KernelSet.weightsSource(shape, true), StepBarrier.sourceOf(multiNode)));
            sources.add(new LowLatencyShape(SHAPES.get(multiNode ? 2 : 3), false, true, true).dispatchSource());
        }
    }

    @TestFactory
    List<DynamicTest> compilesWithNoSpills() {
        Set<KernelSource> sources = new LinkedHashSet<>(List.of(
                Copy.SOURCE,
                Clock.SOURCE,
                Evictor.SOURCE,
                RingFlood.SOURCE,
                DeviceCheck.SOURCE,
                SmHolder.SOURCE,
                TaggedExchange.SOURCE,
                RerouteKernel.SOURCE,
                Permutation.COPY,
                Permutation.sumOf(DType.BF16),
                ProgramLauncher.sourceOf(0, false),
                ProgramLauncher.sourceOf(0, true),
                ProgramLauncher.sourceOf(0b111, false),
                ProgramLauncher.sourceOf(0b111, true)));
        SHAPES.forEach(shape -> sources.addAll(KernelSet.routingSources(shape, false)));
        List<KernelShape> otherFormats = OTHER_RECIPES.stream()
                .map(recipe -> RowFormat.ofDispatch(DType.BF16, 7168, PLAIN.withQuantizedDispatch(recipe)))
                .map(format -> new KernelShape(format, 8, true, false))
                .toList();
        for (List<KernelShape> shapes : List.of(SHAPES, DISPATCHES, otherFormats)) {
            shapes.forEach(shape -> sources.addAll(List.of(
                    new LowLatencyShape(shape, false, true, false).dispatchSource(),
                    KernelSet.dispatchSource(shape, false))));
        }
        for (List<KernelShape> shapes : List.of(SHAPES, COMBINES)) {
            shapes.forEach(shape -> sources.addAll(List.of(
                    new LowLatencyShape(shape, false, true, false).combineSource(false),
                    KernelSet.combineSource(shape, false, false))));
        }
        for (KernelShape shape : List.of(SHAPES.get(0), SHAPES.get(2), SHAPES.get(3), COMBINES.get(0))) {
            LowLatencyShape lowLatency = new LowLatencyShape(shape, false, true, false);
            sources.addAll(List.of(lowLatency.combineSource(true), lowLatency.weightsSource()));
            sources.addAll(List.of(KernelSet.combineSource(shape, false, true), KernelSet.weightsSource(shape, false)));
        }
        sources.add(new LowLatencyShape(SHAPES.get(2), false, false, false).dispatchSource());
        OTHER_RECIPES.forEach(recipe -> sources.addAll(MatrixKernels.sourcesOf(
                BlockFormat.of(recipe), new QuantizerTypes(DType.BF16, recipe.payloadType(), recipe.scaleType()))));
        addMaskingAndReplicas(sources);
        for (DType dtype : List.of(DType.BF16, DType.FP32)) {
            RECIPES.forEach(recipe -> sources.addAll(MatrixKernels.sourcesOf(
                    BlockFormat.of(recipe), new QuantizerTypes(dtype, DType.E4M3, recipe.scaleType()))));
        }
        sources.add(ConvertKernel.sourceOf(DType.E5M2, DType.FP4X2, ConvertKernel.Instructions.BEST));
        sources.add(ConvertKernel.sourceOf(DType.FP4X2, DType.E8M0, ConvertKernel.Instructions.BEST));
        List<KernelSource> all = List.copyOf(sources);
        return Boolean.getBoolean("shunt.full")
                ? all.stream()
                        .map(source -> testOf(
                                source.instance(),
                                ARCHITECTURES.stream().map(architecture -> new Target(source, architecture))))
                        .toList()
                : sampleOf(all);
    }

    /** Half of the kernels, each for one architecture. */
    private static List<DynamicTest> sampleOf(List<KernelSource> sources) {
        Random random = new Random(1);
        List<Target> targets = sources.stream()
                .filter(source -> random.nextBoolean())
                .map(source -> new Target(source, ARCHITECTURES.get(random.nextInt(ARCHITECTURES.size()))))
                .toList();
        return IntStream.iterate(0, first -> first < targets.size(), first -> first + AT_ONCE)
                .mapToObj(first -> testOf(
                        "kernels from " + first, targets.stream().skip(first).limit(AT_ONCE)))
                .toList();
    }

    private static DynamicTest testOf(String name, Stream<Target> targets) {
        List<Target> listed = targets.toList();
        return DynamicTest.dynamicTest(name, () -> {
            Nvrtc compiler = compiler();
            listed.parallelStream().forEach(target -> target.compile(compiler));
        });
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

    private record Target(KernelSource source, int architecture) {
        void compile(Nvrtc compiler) {
            Binary binary = compiler.compile(
                    Jit.unitOf(source, architecture, "--ptxas-options=-warn-spills", "--ptxas-options=-Werror"));
            assertThat(binary.cubin().getInt(0)).as("ELF's magic number").isEqualTo(0x7f454c46);
            if (architecture <= ZeroingHazard.LAST_ARCHITECTURE) {
                assertThat(ZeroingHazard.mend(binary.cubin()))
                        .as(
                                "the hazards of %s for sm_%d, which a change to the source should avoid",
                                source.instance(), architecture)
                        .isZero();
            }
        }
    }

    private static Nvrtc compiler() {
        assumeTrue(Boolean.getBoolean("shunt.nvrtc"), "it needs NVRTC; ci/compile-kernels installs that and runs it");
        return new Nvrtc();
    }
}
