package dev.shunt.bench.reshard;

import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.reshard.MeshPlacement;
import dev.shunt.checkpoint.internal.reshard.Placements;
import dev.shunt.checkpoint.internal.reshard.SystemConfig;
import dev.shunt.checkpoint.internal.reshard.TensorReshard;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.cli.option.Choice;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.DType;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The flags that say what {@code reshard_bench} moves: tensors of one shape, or a model. */
public final class ReshardWorkload {
    public static final List<String> MESH_FLAGS =
            List.of("--src-mesh-dims", "--dst-mesh-dims", "--src-shard-dim", "--dst-shard-dim", "--num-tensors");
    public static final List<String> MODEL_FLAGS = List.of("--model-config", "--system-config");
    public static final List<String> TENSOR_FLAGS = List.of("--tensor-dims", "--dtype");

    private static final int MOST_TENSORS = 100_000;
    private static final long SHARD_BYTES = 400;

    @Option(
            names = "--src-mesh-dims",
            paramLabel = "REPLICAS,SHARDS",
            split = "[,xX]",
            hideParamSyntax = true,
            description = "The source's ranks, which come first; 1,2 by default.")
    private int[] sourceMesh = {1, 2};

    @Option(
            names = "--dst-mesh-dims",
            paramLabel = "REPLICAS,SHARDS",
            split = "[,xX]",
            hideParamSyntax = true,
            description = "The target's; 1,2 by default.")
    private int[] targetMesh = {1, 2};

    @Mixin
    private Sweep sweep;

    @Option(
            names = "--dtype",
            paramLabel = "TYPE",
            converter = TypeNames.class,
            description = "bf16 (the default), fp16, fp32, fp8e4m3, int64, uint8 and so on.")
    private DType dtype = DType.BF16;

    @Option(
            names = "--num-tensors",
            paramLabel = "N",
            description = "How many such tensors the plan has; 1 by default.")
    private int tensors = 1;

    @Option(
            names = "--model-config",
            paramLabel = "FILE",
            description = "Instead: each tensor's shape and dtype, by name; or a checkpoint, for its headers.")
    private @Nullable Path modelFile;

    @Option(
            names = "--system-config",
            paramLabel = "FILE",
            description = "With that: a trainer's and a server's parallelism.")
    private @Nullable Path systemFile;

    /**
     * What is moved, and between which ranks.
     *
     * @param label what tells it from the others of a sweep
     * @param parameters adds those to a line of results
     */
    public record Job(
            List<TensorReshard> reshards,
            int sourceRanks,
            int targetRanks,
            String label,
            Consumer<JsonLine> parameters) {
        public int ranks() {
            return sourceRanks + targetRanks;
        }

        /** At least what one rank takes to plan it. */
        public long planningBytes() {
            return SHARD_BYTES
                    * reshards.stream()
                            .mapToLong(reshard ->
                                    reshard.source().ranks() + reshard.target().ranks())
                            .sum();
        }

        public long bytes() {
            return reshards.stream()
                    .mapToLong(reshard -> reshard.tensor().bytes())
                    .sum();
        }
    }

    public boolean namesAModel() {
        return modelFile != null || systemFile != null;
    }

    public DType dtype() {
        return dtype;
    }

    public List<long[]> shapes(long... otherwise) {
        return sweep.shapes(dtype, otherwise);
    }

    /** All have the same ranks. */
    public List<Job> jobs(Optional<Recipe> recipe, boolean dequantized) {
        if ((modelFile == null) != (systemFile == null)) {
            throw new IllegalArgumentException("--model-config and --system-config go together; give both");
        }
        if (modelFile != null && systemFile != null) {
            Model model = Model.read(modelFile);
            return List.of(
                    jobOf(model, new SystemConfig(systemFile, model), recipe, dequantized, "", this::describeFiles));
        }
        List<Sweep.Case> cases = sweep.cases(dtype);
        return cases.stream()
                .map(one -> jobOf(
                        alikeTensors(one.shape()),
                        meshes(one),
                        recipe,
                        dequantized,
                        cases.size() == 1
                                ? ""
                                : one.shape() + ", dimension " + one.sourceDimension() + " to " + one.targetDimension()
                                        + ": ",
                        line -> describe(line, one)))
                .toList();
    }

    private static Job jobOf(
            Model model,
            Placements placements,
            Optional<Recipe> recipe,
            boolean dequantized,
            String label,
            Consumer<JsonLine> parameters) {
        List<TensorReshard> reshards = TensorReshard.of(model, placements, recipe, dequantized, name -> true);
        if (recipe.isPresent()
                && reshards.stream().allMatch(reshard -> reshard.recipe().isEmpty())) {
            throw new IllegalArgumentException(
                    "--recipe needs a bf16, fp16 or fp32 tensor of two or more dimensions, but there is none");
        }
        return new Job(reshards, placements.sourceRanks(), placements.targetRanks(), label, parameters);
    }

    private void describeFiles(JsonLine line) {
        line.with("model_config", String.valueOf(modelFile)).with("system_config", String.valueOf(systemFile));
    }

    private void describe(JsonLine line, Sweep.Case one) {
        line.with("src_mesh_dims", sourceMesh)
                .with("dst_mesh_dims", targetMesh)
                .with("src_shard_dim", one.sourceDimension())
                .with("dst_shard_dim", one.targetDimension())
                .with(
                        "tensor_dims",
                        one.shape().stream().mapToLong(Long::longValue).toArray())
                .with("dtype", Choice.nameOf(dtype));
    }

    private Model alikeTensors(List<Long> lengths) {
        if (tensors < 1 || tensors > MOST_TENSORS) {
            throw new IllegalArgumentException(
                    "--num-tensors must be from 1 to " + MOST_TENSORS + ", but is " + tensors);
        }
        return new Model(IntStream.range(0, tensors)
                .mapToObj(index -> "tensor " + index)
                .map(name -> new ModelTensor(name, StoredType.of(dtype), lengths, List.of(name)))
                .toList());
    }

    private Placements meshes(Sweep.Case one) {
        MeshPlacement source = placementOf("--src", 0, sourceMesh, one.sourceDimension());
        MeshPlacement target = placementOf("--dst", source.ranks(), targetMesh, one.targetDimension());
        if (source.ranks() + target.ranks() > Topology.MAX_RANKS) {
            throw new IllegalArgumentException(
                    "the two meshes have more than " + Topology.MAX_RANKS + " ranks, the limit");
        }
        return Placements.uniform(source, target);
    }

    private static MeshPlacement placementOf(String flag, int firstRank, int[] mesh, int dimension) {
        if (mesh.length > 2) {
            throw new IllegalArgumentException(
                    flag + "-mesh-dims is replicas, then shards, but has " + mesh.length + " numbers");
        }
        return new MeshPlacement(
                firstRank,
                List.of(mesh.length == 1 ? 1 : mesh[0], mesh[mesh.length - 1]),
                List.of(MeshPlacement.REPLICATE, dimension));
    }

    static final class TypeNames extends Choice<DType> {
        TypeNames() {
            Arrays.stream(DType.values())
                    .filter(type -> type != DType.FP4X2)
                    .forEach(type -> add(type, Choice.nameOf(type)));
            add(DType.E4M3, "fp8e4m3");
            add(DType.E5M2, "fp8e5m2");
        }
    }
}
