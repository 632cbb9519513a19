package dev.shunt.test.suite.reshard;

import static dev.shunt.test.suite.reshard.ReshardFixtures.REPLICATE;
import static dev.shunt.test.suite.reshard.ReshardFixtures.along;
import static dev.shunt.test.suite.reshard.ReshardFixtures.bf16;
import static dev.shunt.test.suite.reshard.ReshardFixtures.held;
import static dev.shunt.test.suite.reshard.ReshardFixtures.rowsToColumns;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Mesh;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reference.Slice;
import dev.shunt.test.reshard.LocalShard;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.common.Case;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/** Meshes, shardings and boxes, moved bit for bit. */
public final class ReshardCases {
    private static final DType BF16 = DType.BF16;
    private static final GlobalTensor W = bf16("w", 50, 72);
    private static final int[] TWO_BY_TWO = {2, 2};

    private ReshardCases() {}

    public static List<Case> all() {
        List<Case> cases = new ArrayList<>(meshes());
        cases.addAll(List.of(
                new Case("reshard/splitsAreDTensors", 1, communicator -> forEachDTensorLine(ReshardCases::expectSplit)),
                new Case("reshard/everyDTensorShardingMoves", 8, ReshardCases::moveDTensorLines),
                fusedQkv(),
                fusedGateAndUp(),
                stackedExperts(),
                pipelineStages(),
                ReshardFixtures.of(
                        "tinyTensorsOfFourTypes",
                        4,
                        vector("a", BF16, 3),
                        vector("b", DType.FP32, 2),
                        vector("c", DType.E4M3, 5),
                        vector("d", DType.INT64, 1)),
                ReshardFixtures.of(
                        "everyType",
                        4,
                        Arrays.stream(DType.values())
                                .map(type ->
                                        rowsToColumns(2, GlobalTensor.ofBits(type.name(), type.bytes(), 5, 22), type))
                                .toArray(ReshardEntry[]::new)),
                ReshardFixtures.of("fp32IsRoundedBeforeItIsSent", 4, cast("a", BF16, 64), cast("b", DType.FP16, 37)),
                ReshardFixtures.of("tensorLargerThanAllStaging", 4, rowsToColumns(2, bf16("w", 700, 512), BF16)),
                ReshardFixtures.of("rowLargerThanAllStaging", 4, rowsToColumns(2, bf16("w", 1, 300_001), BF16))));
        return cases;
    }

    private static List<Case> meshes() {
        GlobalTensor deep = bf16("w", 2, 3, 2, 1, 3, 2, 2, 5);
        GlobalTensor scalar = bf16("scalar");
        GlobalTensor few = bf16("w", 2, 5);
        Side columns = along(4, 2, W, BF16, 1);
        return List.of(
                ReshardFixtures.of(
                        "disjointMeshes",
                        6,
                        ReshardEntry.plain("w", Side.from(0, W, BF16, TWO_BY_TWO, REPLICATE, 0), columns)),
                ReshardFixtures.of(
                        "overlappingMeshes",
                        4,
                        ReshardEntry.plain("w", along(0, 3, W, BF16, 0), along(1, 3, W, BF16, 1))),
                ReshardFixtures.of(
                        "identicalMeshes",
                        3,
                        ReshardEntry.plain("w", along(0, 3, W, BF16, 0), along(0, 3, W, BF16, 1))),
                ReshardFixtures.of("idleRanks", 7, ReshardEntry.plain("w", along(1, 2, W, BF16, 0), columns)),
                ReshardFixtures.of(
                        "emptyShards", 8, rowsToColumns(4, few, BF16), rowsToColumns(4, bf16("none", 0, 4), BF16)),
                ReshardFixtures.of(
                        "scalar",
                        3,
                        ReshardEntry.plain(
                                "scalar", along(0, 1, scalar, BF16, REPLICATE), along(1, 2, scalar, BF16, REPLICATE))),
                ReshardFixtures.of(
                        "eightDimensions",
                        6,
                        ReshardEntry.plain(
                                "w",
                                Side.from(0, deep, BF16, TWO_BY_TWO, 1, 7),
                                Side.from(2, deep, BF16, TWO_BY_TWO, 4, 0))),
                ReshardFixtures.of(
                        "fsdp2OrderIsATransposedMesh",
                        6,
                        ReshardEntry.plain(
                                "w",
                                Side.onMesh(
                                        W,
                                        BF16,
                                        Mesh.startingAt(0, 2, 3).transposed().ranks(),
                                        new int[] {3, 2},
                                        0,
                                        0),
                                columns)),
                ReshardFixtures.of(
                        "transposedSource",
                        6,
                        ReshardEntry.plain(
                                "w", along(0, 4, W, BF16, 0).map(local -> local.withTransposedMemory(true)), columns)));
    }

    private static ReshardEntry vector(String name, DType dtype, long length) {
        GlobalTensor tensor = GlobalTensor.ofBits(name, dtype.bytes(), length);
        return ReshardEntry.plain(name, along(0, 2, tensor, dtype, 0), along(2, 2, tensor, dtype, REPLICATE));
    }

    private static ReshardEntry cast(String name, DType narrow, long columns) {
        GlobalTensor tensor = GlobalTensor.ofBits(name, Float.BYTES, 40, columns);
        return ReshardEntry.plain(name, along(0, 2, tensor, DType.FP32, 0), along(1, 3, tensor, narrow, 0));
    }

    private static Case fusedQkv() {
        List<GlobalTensor> qkv = List.of(bf16("q", 64, 40), bf16("k", 16, 40), bf16("v", 16, 40));
        List<ReshardEntry> entries = new ArrayList<>(qkv.stream()
                .map(tensor -> held(tensor, along(0, 2, tensor, BF16, 1)))
                .toList());
        // Two ranks share each of the two KV heads.
        Side server = Side.of(
                2,
                4,
                rank -> ReshardFixtures.fused(
                        BF16, qkv, new long[] {16L * rank, rank / 2 * 8L, rank / 2 * 8L}, new long[] {16, 8, 8}));
        entries.add(ReshardEntry.plain("qkv", Side.none(), server));
        return ReshardFixtures.of("fusedQkvWithTwoKvHeadsOnFourRanks", 6, entries.toArray(ReshardEntry[]::new));
    }

    private static Case fusedGateAndUp() {
        List<GlobalTensor> both = List.of(bf16("gate", 48, 40), bf16("up", 48, 40));
        IntFunction<IntFunction<LocalShard>> shards = rows -> rank -> ReshardFixtures.fused(
                BF16, both, new long[] {(long) rows * rank, (long) rows * rank}, new long[] {rows, rows});
        return ReshardFixtures.of(
                "fusedGateAndUpFromTwoRanksToFour",
                6,
                ReshardEntry.plain("gate_up", Side.of(0, 2, shards.apply(24)), Side.of(2, 4, shards.apply(12))));
    }

    private static Case stackedExperts() {
        List<GlobalTensor> experts = IntStream.range(0, 6)
                .mapToObj(expert -> bf16("expert " + expert, 10, 24))
                .toList();
        List<ReshardEntry> entries = new ArrayList<>(IntStream.range(0, experts.size())
                .mapToObj(
                        expert -> held(experts.get(expert), along(expert / 2, 1, experts.get(expert), BF16, REPLICATE)))
                .toList());
        Side server = Side.of(
                3,
                2,
                rank -> LocalShard.ofBoxes(
                        BF16,
                        new long[] {experts.size(), 5, 24},
                        IntStream.range(0, experts.size())
                                .mapToObj(expert -> Slice.ofRows(experts.get(expert), 5L * rank, 5, expert, 0, 0))
                                .toList()));
        entries.add(ReshardEntry.plain("experts", Side.none(), server));
        return ReshardFixtures.of("perExpertTensorsIntoAStackedOne", 5, entries.toArray(ReshardEntry[]::new));
    }

    private static Case pipelineStages() {
        return ReshardFixtures.of(
                "pipelineStagesEachHoldSomeLayers",
                8,
                IntStream.range(0, 7)
                        .mapToObj(layer -> {
                            GlobalTensor tensor = bf16("layer " + layer, 20, 16);
                            return ReshardEntry.plain(
                                    tensor.name(),
                                    along(layer * 3 / 7 * 2, 2, tensor, BF16, 0),
                                    along(6, 2, tensor, BF16, 1));
                        })
                        .toArray(ReshardEntry[]::new));
    }

    private static void expectSplit(JsonNode line, Side side) {
        for (int rank = 0; rank < line.path("local_shapes").size(); rank++) {
            LocalShard local = side.on(rank).orElseThrow();
            Box box = local.sharding()
                    .orElseThrow()
                    .boxOf(rank, longsOf(line.path("shape")))
                    .orElseThrow();
            Slice slice = local.slices().get(0);
            long[] shape = longsOf(line.path("local_shapes").path(rank));
            long[] offset = longsOf(line.path("offsets").path(rank));
            boolean empty = Arrays.stream(shape).anyMatch(length -> length == 0);
            Expect.that(
                    Arrays.equals(box.shape(), shape)
                            && Arrays.equals(slice.shape(), shape)
                            && (empty
                                    || (Arrays.equals(box.offset(), offset) && Arrays.equals(slice.offset(), offset))),
                    "rank " + rank + "'s " + box + " is as in " + line);
        }
    }

    private static void moveDTensorLines(Communicator communicator) {
        List<ReshardEntry> entries = new ArrayList<>();
        forEachDTensorLine((line, side) -> {
            GlobalTensor tensor = side.on(0).orElseThrow().slices().get(0).tensor();

            entries.add(ReshardEntry.plain(tensor.name(), side, along(5, 3, tensor, BF16, tensor.shape().length - 1)));
        });
        ReshardFixtures.inEveryMode(communicator, entries);
    }

    private static void forEachDTensorLine(BiConsumer<JsonNode, Side> action) {
        List<JsonNode> lines;
        try (InputStream in = ReshardCases.class.getResourceAsStream("dtensor-shards.jsonl")) {
            lines = new ObjectMapper()
                    .readerFor(JsonNode.class)
                    .<JsonNode>readValues(in)
                    .readAll();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        for (int index = 0; index < lines.size(); index++) {
            JsonNode line = lines.get(index);
            int[] mesh = Arrays.stream(longsOf(line.path("mesh")))
                    .mapToInt(Math::toIntExact)
                    .toArray();
            int[] placements = line.path("placements")
                    .valueStream()
                    .mapToInt(text -> text.asText().equals("R")
                            ? REPLICATE
                            : Integer.parseInt(text.asText().substring(1)))
                    .toArray();
            action.accept(
                    line, Side.from(0, bf16("line " + index, longsOf(line.path("shape"))), BF16, mesh, placements));
        }
    }

    private static long[] longsOf(JsonNode array) {
        return array.valueStream().mapToLong(JsonNode::asLong).toArray();
    }
}
