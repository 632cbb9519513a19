package dev.shunt.bench.reshard;

import dev.shunt.checkpoint.internal.reshard.MeshPlacement;
import dev.shunt.device.DType;
import dev.shunt.device.internal.DenseTensor;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import picocli.CommandLine.Option;

/** The flags that give shapes, and the dimensions that the two sides shard. Each shape is run with each pair. */
public final class Sweep {
    private static final System.Logger LOG = System.getLogger("dev.shunt");
    private static final int MOST_CASES = 1000;

    @Option(
            names = {"--src-shard-dim", "--src-shard-dims"},
            paramLabel = "N[,N...]",
            description = "The dimension that the source shards; 0 by default, -1 for none.")
    private String sources = "";

    @Option(
            names = {"--dst-shard-dim", "--dst-shard-dims"},
            paramLabel = "N[,N...]",
            description = "The one that the target does; the last by default. Two lists make a pair of each place.")
    private String targets = "";

    @Option(
            names = "--tensor-dims",
            paramLabel = "SHAPE[:SHAPE...]",
            description = "As in 64,64 or 64x64; 4096,4096 by default, or 16384,7168 with --quantize-only.")
    private List<String> shapes = new ArrayList<>();

    record Case(List<Long> shape, int sourceDimension, int targetDimension) {
        Optional<String> problem() {
            return problemOf("--src", sourceDimension).or(() -> problemOf("--dst", targetDimension));
        }

        private Optional<String> problemOf(String side, int dimension) {
            return Optional.of(side + "-shard-dim must be from -1 to " + (shape.size() - 1) + ", but is " + dimension)
                    .filter(unused -> dimension < MeshPlacement.REPLICATE || dimension >= shape.size());
        }
    }

    List<long[]> shapes(DType dtype, long... otherwise) {
        if (shapes.isEmpty()) {
            return List.of(otherwise);
        }
        return Stream.of(String.join(",", shapes).split(":", -1))
                .map(text -> shapeOf(text, dtype))
                .toList();
    }

    private static long[] shapeOf(String text, DType dtype) {
        String[] lengths = text.strip().split("[,xX]", -1);
        if (!Stream.of(lengths).allMatch(length -> length.strip().matches("\\+?0*[1-9]\\d{0,17}"))) {
            throw new IllegalArgumentException(
                    "--tensor-dims must all be from 1, as in 64,64 or 64x64:8x8x8, but are '" + text + "'");
        }
        long[] shape =
                Stream.of(lengths).map(String::strip).mapToLong(Long::parseLong).toArray();
        DenseTensor.bytesOf(dtype, shape); // refuses one that no tensor can have
        return shape;
    }

    /** Without those whose shapes lack a dimension, unless all do. */
    List<Case> cases(DType dtype) {
        List<Integer> sourceDimensions = numbersOf("--src", sources);
        List<Integer> targetDimensions = numbersOf("--dst", targets);
        int pairs = Math.max(1, Math.max(sourceDimensions.size(), targetDimensions.size()));
        if (Stream.of(sourceDimensions, targetDimensions).anyMatch(list -> list.size() > 1 && list.size() < pairs)) {
            throw new IllegalArgumentException("--src-shard-dims has " + sourceDimensions.size()
                    + " numbers and --dst-shard-dims " + targetDimensions.size() + "; give as many of each");
        }
        List<long[]> all = shapes(dtype, 4096, 4096);
        if ((long) pairs * all.size() > MOST_CASES) {
            throw new IllegalArgumentException(
                    "a run has at most " + MOST_CASES + " cases; give fewer shapes or pairs");
        }
        List<Case> cases = IntStream.range(0, pairs)
                .boxed()
                .flatMap(pair -> all.stream()
                        .map(shape -> new Case(
                                Arrays.stream(shape).boxed().toList(),
                                numberAt(sourceDimensions, pair, 0),
                                numberAt(targetDimensions, pair, shape.length - 1))))
                .toList();
        List<Case> possible =
                cases.stream().filter(one -> one.problem().isEmpty()).toList();
        if (possible.isEmpty()) {
            throw new IllegalArgumentException(cases.get(0).problem().orElseThrow());
        }
        cases.forEach(
                one -> one.problem().ifPresent(why -> LOG.log(Level.WARNING, "skipping " + one.shape + ": " + why)));
        return possible;
    }

    private static List<Integer> numbersOf(String side, String text) {
        if (!text.matches("([-+]?\\d{1,9}(,[-+]?\\d{1,9}){0,99})?")) {
            throw new IllegalArgumentException(
                    side + "-shard-dim needs a number, or up to 100 as in 0,1, but is '" + text + "'");
        }
        return text.isEmpty()
                ? List.of()
                : Stream.of(text.split(",", -1)).map(Integer::valueOf).toList();
    }

    private static int numberAt(List<Integer> numbers, int index, int otherwise) {
        return numbers.isEmpty() ? otherwise : numbers.get(Math.min(index, numbers.size() - 1));
    }
}
