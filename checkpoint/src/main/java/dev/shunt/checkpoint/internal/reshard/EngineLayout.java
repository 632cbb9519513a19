package dev.shunt.checkpoint.internal.reshard;

import static java.util.Objects.requireNonNull;

import dev.shunt.checkpoint.internal.rank.Slice;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.Role;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.Split;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Shard;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/**
 * Finds the boxes of a trainer's tensors that make up each parameter of an inference engine. vLLM and SGLang join Q, K
 * and V, join gate and up, stack experts as {@code w13_weight} and {@code w2_weight}, and pad the vocabulary.
 */
public final class EngineLayout {
    private static final int VOCABULARY_PADDING = 64;
    private static final Path CONFIG = Path.of("the model's configuration");
    private static final Pattern EXPERTS = Pattern.compile("(.*\\.experts)\\.(?:routed_experts\\.)?(w13|w2)_weight");
    private static final Pattern FUSED = Pattern.compile("(.*\\.)(qkv_proj|gate_up_proj)(\\.\\w+)");
    private static final Map<String, List<String>> MEMBERS = Map.of(
            "qkv_proj", List.of("q_proj", "k_proj", "v_proj"),
            "gate_up_proj", List.of("gate_proj", "up_proj"));

    private final Map<String, long[]> shapes;
    private final Roles roles;
    private final HeadSplitter splitter;
    private final int rank;
    private final int ranks;

    /** A slice of one of the trainer's tensors, and where it starts in the parameter. */
    private record Member(String tensor, Slice slice, List<Long> offset) {}

    /**
     * @param config the text of a {@code config.json}
     * @param rules a file as for {@code --rules}; empty for none
     * @param shapes of the trainer's whole tensors
     * @param rank among the engine's tensor-parallel {@code ranks}
     */
    public EngineLayout(String config, String rules, Map<String, long[]> shapes, int rank, int ranks) {
        if (rank < 0 || rank >= ranks) {
            throw new IllegalArgumentException(
                    "a tensor-parallel rank is from 0 to one less than the size, but got " + rank + " of " + ranks);
        }
        this.shapes = shapes;
        this.rank = rank;
        this.ranks = ranks;
        Map<String, Integer> dimensions = new HashMap<>();
        shapes.forEach((name, shape) -> dimensions.put(name, shape.length));
        Optional<Architecture> architecture =
                Optional.of(new Architecture(JsonFiles.parse(CONFIG, config.getBytes(StandardCharsets.UTF_8))));
        roles = new Roles(architecture, rules.isEmpty() ? UserRules.NONE : UserRules.read(Path.of(rules)), dimensions);
        splitter = new HeadSplitter(CONFIG, architecture, roles.isTyped());
    }

    /**
     * Adds a parameter's boxes to the shard of its memory. A layer may be split over fewer ranks than all, or none,
     * which its shape shows.
     *
     * @param experts of a stack, in its order; if there are none, each rank has the next few
     */
    public Shard describe(Shard memory, String parameter, long[] shape, int[] experts) {
        IllegalArgumentException refusal = null;
        for (int shards = ranks; shards > 0; shards--) {
            try {
                List<Member> members = ranks % shards == 0 ? membersOf(parameter, shape, experts, shards) : List.of();
                if (!members.isEmpty()) {
                    return withBoxes(memory, members);
                }
            } catch (BadFileException e) {
                refusal = refusal == null ? e : refusal;
            }
        }
        throw refusal != null
                ? refusal
                : new IllegalArgumentException("the engine's '" + parameter + "' is " + Arrays.toString(shape)
                        + ", which is no rank's part of the trainer's tensors by the checkpoint rules;"
                        + " run the engine with kernels that do not pad or repack it,"
                        + " or give rules of your own");
    }

    /** Empty if they would not have this shape. */
    private List<Member> membersOf(String parameter, long[] shape, int[] experts, int shards) {
        Matcher stack = EXPERTS.matcher(parameter);
        if (stack.matches() && shape.length == 3 && shape[0] > 0) {
            int all = countOf(stack.group(1));
            int first = rank / shards * (int) shape[0] % all;
            int[] own = experts.length > 0
                    ? experts
                    : IntStream.range(first, first + (int) shape[0]).toArray();
            boolean fits = own.length == shape[0]
                    && Arrays.stream(own).allMatch(expert -> expert >= 0 && expert < all)
                    && (experts.length > 0 || all % shape[0] == 0);
            return !fits
                    ? List.of()
                    : expertsOf(parameter, stack.group(1), stack.group(2).equals("w13"), shape, own, shards);
        }
        Matcher fused = FUSED.matcher(parameter);
        if (!shapes.containsKey(parameter) && fused.matches()) {
            return joined(
                    parameter,
                    requireNonNull(MEMBERS.get(fused.group(2))).stream()
                            .map(member -> fused.group(1) + member + fused.group(3))
                            .toList(),
                    shape,
                    shards);
        }
        Role.Kind kind = roleOf(parameter, parameter).kind();
        return (kind == Role.Kind.EMBEDDING || kind == Role.Kind.HEAD) && shape.length == 2
                ? vocabularyOf(parameter, shape, shards)
                : joined(parameter, List.of(parameter), shape, shards);
    }

    private List<Member> expertsOf(
            String parameter, String prefix, boolean isFirst, long[] shape, int[] experts, int shards) {
        String stacked = prefix + (isFirst ? ".gate_up_proj" : ".down_proj");
        long[] ofOne = Arrays.copyOfRange(shape, 1, shape.length);
        List<Member> members = new ArrayList<>();
        for (int slot = 0; slot < experts.length; slot++) {

            if (shapes.containsKey(stacked)) {
                Slice slice = sliceOf(parameter, stacked, shards)
                        .with(0, List.of(new Slice.Range(experts[slot], experts[slot] + 1L)));
                if (Arrays.equals(slice.localShape(), 1, slice.shape().size(), ofOne, 0, ofOne.length)) {
                    members.add(new Member(stacked, slice, List.of((long) slot, 0L, 0L)));
                }
                continue;
            }
            String expert = prefix + "." + experts[slot] + ".";
            boolean numbered = shapes.containsKey(expert + "w1.weight");
            List<String> names = isFirst
                    ? (numbered ? List.of("w1", "w3") : List.of("gate_proj", "up_proj"))
                    : List.of(numbered ? "w2" : "down_proj");
            for (Member member : joined(
                    parameter,
                    names.stream().map(name -> expert + name + ".weight").toList(),
                    ofOne,
                    shards)) {
                members.add(new Member(member.tensor, member.slice, List.of((long) slot, member.offset.get(0), 0L)));
            }
        }
        return members;
    }

    /** Of the trainer's experts. */
    private int countOf(String prefix) {
        if (shapes.containsKey(prefix + ".down_proj")) {
            return (int) shapeOf(prefix + ".down_proj")[0];
        }
        int count = 1;
        while (shapes.containsKey(prefix + "." + count + ".down_proj.weight")
                || shapes.containsKey(prefix + "." + count + ".w2.weight")) {
            count++;
        }
        return count;
    }

    /** One after another along the first dimension. */
    private List<Member> joined(String parameter, List<String> tensors, long[] shape, int shards) {
        List<Member> members = new ArrayList<>();
        long[] offset = new long[shape.length];
        for (String tensor : tensors) {
            Slice slice = sliceOf(parameter, tensor, shards);
            long[] local = slice.localShape();
            if (local.length != shape.length
                    || (shape.length > 1 && !Arrays.equals(local, 1, local.length, shape, 1, shape.length))) {
                return List.of();
            }
            members.add(new Member(tensor, slice, Arrays.stream(offset).boxed().toList()));
            if (shape.length > 0) {
                offset[0] += local[0];
            }
        }
        return shape.length == 0 || offset[0] == shape[0] ? members : List.of();
    }

    /** Every rank has as many rows, and the last are padding. */
    private List<Member> vocabularyOf(String tensor, long[] shape, int shards) {
        long[] whole = shapeOf(tensor);
        long padding = shape[0] * shards - whole[0];
        if (whole[1] != shape[1]
                || padding < 0
                || (shards > 1 && shape[0] >= whole[0] && whole[0] > VOCABULARY_PADDING)) {
            return List.of();
        }
        long first = Math.min(rank % shards * shape[0], whole[0]);
        Slice slice = Slice.of(Box.whole(whole))
                .with(0, List.of(new Slice.Range(first, Math.min(first + shape[0], whole[0]))));
        return List.of(new Member(tensor, slice, List.of(0L, 0L)));
    }

    private Slice sliceOf(String parameter, String tensor, int shards) {
        Role role = roleOf(parameter, tensor);
        long[] shape = shapeOf(tensor);
        Slice whole = Slice.of(Box.whole(shape));
        Split split = role.split().orElse(Split.NONE);
        int dimension = (split.axis() == Split.Axis.COLUMNS ? 1 : 0) + (role.hasExpertAxis() ? 1 : 0);
        if (shards == 1 || split.axis() == Split.Axis.NONE || dimension >= shape.length) {
            return whole;
        }
        long each = shape[dimension] / shards;
        List<Slice.Range> even = List.of(new Slice.Range(rank % shards * each, (rank % shards + 1) * each));
        return whole.with(
                dimension,
                split.parts().isEmpty()
                        ? even
                        : splitter.rangesOf(tensor, shape[dimension], split.parts(), rank % shards, shards)
                                .orElse(even));
    }

    private Role roleOf(String parameter, String tensor) {
        if (!shapes.containsKey(tensor)) {
            throw new IllegalArgumentException("the engine's '" + parameter + "' needs the trainer's '" + tensor
                    + "', which is not among its shapes; give them under the names that transformers uses");
        }
        return roles.of(tensor);
    }

    private long[] shapeOf(String tensor) {
        return requireNonNull(shapes.get(tensor));
    }

    private static Shard withBoxes(Shard memory, List<Member> members) {
        Shard shard = Shard.NONE;
        boolean any = false;
        for (Member member : members) {
            for (Slice.Piece piece : member.slice.pieces()) {
                Box box = Box.whole(
                        member.slice.shape().stream().mapToLong(Long::longValue).toArray());
                long[] offset =
                        member.offset.stream().mapToLong(Long::longValue).toArray();
                for (int dimension = 0; dimension < piece.ranges().size(); dimension++) {
                    box = box.narrow(
                            dimension,
                            piece.ranges().get(dimension).start(),
                            piece.ranges().get(dimension).length());
                    offset[offset.length - piece.ranges().size() + dimension] +=
                            piece.localOffset().get(dimension);
                }
                shard = (any ? shard : memory).withBox(member.tensor, box, offset);
                any = true;
            }
        }
        return shard;
    }
}
