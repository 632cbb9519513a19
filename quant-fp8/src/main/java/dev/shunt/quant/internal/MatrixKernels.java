package dev.shunt.quant.internal;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Sizes;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Chooses and launches the kernels of {@code quant/} for one kind of block. */
public final class MatrixKernels {
    static final int THREADS = 256;

    private static final int OCTET = 8;
    private static final Patch WIDE = new Patch("shunt::quant::WidePatch", 32, 256);
    private static final Patch SQUARE = new Patch("shunt::quant::SquarePatch", 128, 128);

    private final BlockFormat blocks;
    private final boolean onGpu;
    private final List<Kernel> kernels;

    /** A thread block's rectangle of a matrix. */
    private record Patch(String cppName, int rows, int columns) {
        int countIn(Matrices matrices) {
            long count = matrices.count()
                    * Sizes.ceilDiv(matrices.rows(), rows)
                    * Sizes.ceilDiv(matrices.columns(), columns);
            if (count > Integer.MAX_VALUE) {
                throw new IllegalArgumentException("a call takes at most " + Integer.MAX_VALUE + " patches of " + rows
                        + "x" + columns + " elements, but this has " + count + "; split the tensor");
            }
            return (int) count;
        }

        List<Fact> facts() {
            return List.of(new Fact(cppName + "::kRows", rows), new Fact(cppName + "::kColumns", columns));
        }
    }

    MatrixKernels(Backend device, BlockFormat blocks, QuantizerTypes types, boolean quantizes) {
        this.blocks = blocks;
        onGpu = device.isCuda();
        List<KernelSource> sources = sourcesOf(blocks, types);
        List<KernelSpec> specs = new ArrayList<>();
        specs.add(specOf(sources.get(0), () -> new HostDequantize(types.values(), types.payload(), blocks)::run));
        for (KernelSource source : sources.subList(1, quantizes ? sources.size() : 1)) {
            specs.add(specOf(source, () -> HostQuantize.of(types.values(), blocks)));
        }
        kernels = device.load(specs);
    }

    /** To dequantize; to quantize anything; and, if the blocks tile a patch, to quantize what is aligned. */
    public static List<KernelSource> sourcesOf(BlockFormat blocks, QuantizerTypes types) {
        String common = "<" + FloatTypes.cppNameOf(types.values()) + ", " + blocks.cppName() + ", ";
        List<KernelSource> sources = new ArrayList<>();
        sources.add(sourceOf("dequantize", "dequantizePatches" + common + FloatTypes.cppNameOf(types.payload()) + ">"));
        sources.add(sourceOf("quantize_blocks", "quantizeBlocks" + common + laneGroupOf(blocks) + ">"));
        if (tilesPatch(blocks)) {
            sources.add(sourceOf("quantize_patches", "quantizePatches" + common + patchOf(blocks).cppName + ">"));
        }
        return sources;
    }

    void quantize(Matrices matrices, Stream stream) {
        boolean aligned = matrices.columns() % OCTET == 0 && matrices.values() % 16 == 0 && matrices.payload() % 8 == 0;
        if (aligned && tilesPatch(blocks)) {
            launchPatches(kernels.get(2), patchOf(blocks), matrices, stream);
            return;
        }
        long count = matrices.count()
                * Sizes.ceilDiv(matrices.rows(), blocks.rows())
                * Sizes.ceilDiv(matrices.columns(), blocks.columns());
        matrices.writeTo(kernels.get(1).arguments());
        kernels.get(1)
                .launch((int) Math.min(Sizes.ceilDiv(count, THREADS / laneGroupOf(blocks)), Integer.MAX_VALUE), stream);
    }

    void dequantize(Matrices matrices, Stream stream) {
        launchPatches(kernels.get(0), WIDE, matrices, stream);
    }

    private void launchPatches(Kernel kernel, Patch patch, Matrices matrices, Stream stream) {
        if (onGpu && blocks.rows() == 1) {
            straighten(matrices);
        }
        matrices.writeTo(kernel.arguments());
        kernel.launch(onGpu ? patch.countIn(matrices) : 1, stream);
    }

    /** Where rows do not matter, makes them as wide as a patch, so that each patch is one stretch of memory. */
    private void straighten(Matrices matrices) {
        long elements = matrices.indexOf(matrices.count(), 0, 0);
        if (matrices.columnStride() == 1
                && matrices.columns() % blocks.columns() == 0
                && WIDE.columns % blocks.columns() == 0
                && elements % WIDE.columns == 0
                && elements / WIDE.columns <= BlockFormat.MAX_LENGTH) {
            matrices.shape(1, (int) (elements / WIDE.columns), WIDE.columns)
                    .strides(0, WIDE.columns / blocks.columns(), 1);
        }
    }

    private static boolean tilesPatch(BlockFormat blocks) {
        return SQUARE.rows % blocks.rows() == 0 && SQUARE.columns % blocks.columns() == 0;
    }

    private static Patch patchOf(BlockFormat blocks) {
        return blocks.rows() <= 4 ? WIDE : SQUARE;
    }

    /** The threads that share a block. Narrow blocks get one each, since then neighbours read neighbouring columns. */
    private static int laneGroupOf(BlockFormat blocks) {
        long octets = blocks.rows() * Sizes.ceilDiv(blocks.columns(), OCTET);
        if (blocks.columns() <= OCTET || octets <= 4) {
            return 1;
        }
        return octets <= THREADS ? 32 : THREADS;
    }

    private static KernelSource sourceOf(String file, String instance) {
        List<Fact> facts = new ArrayList<>(Matrices.STRUCT.facts());
        facts.addAll(ScaleShapes.FACTS);
        facts.addAll(WIDE.facts());
        facts.addAll(SQUARE.facts());
        facts.add(new Fact("shunt::quant::kThreads", THREADS));
        return new KernelSource("quant/" + file + ".cuh", "shunt::quant::" + instance, facts);
    }

    private static KernelSpec specOf(KernelSource source, Supplier<Consumer<Matrices>> hostKernel) {
        return new KernelSpec(source, THREADS, true, Matrices.STRUCT.bytes(), () -> {
            Consumer<Matrices> code = hostKernel.get();
            Matrices view = new Matrices();
            return arguments -> code.accept(view.readFrom(arguments));
        });
    }
}
