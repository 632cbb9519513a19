package dev.shunt.checkpoint.internal.reshard;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import dev.shunt.checkpoint.internal.rank.Slice;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.Split;
import dev.shunt.io.internal.file.BadFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Gives each rank whole heads of each part of a fused dimension. */
record HeadSplitter(Path model, Optional<Architecture> architecture, boolean typed) {
    /** One rank's ranges. Nothing if a model with no type does not say how many heads it has. */
    Optional<List<Slice.Range>> rangesOf(String tensor, long length, List<Split.Part> parts, int rank, int ranks) {
        if (!typed
                && parts.size() == 1
                && !parts.get(0).heads().isEmpty()
                && sizeOf(parts.get(0).heads()).isEmpty()) {
            return Optional.empty();
        }
        List<Long> heads = parts.stream()
                .map(part -> part.heads().isEmpty() ? ranks : required(tensor, part.heads()))
                .toList();
        List<Long> sizes = parts.stream()
                .map(part -> part.headSize()
                        .map(key -> required(tensor, List.of(key)))
                        .orElse(1L))
                .toList();
        // Summed as doubles, which saturate where a configuration is absurd.
        long units = (long) IntStream.range(0, parts.size())
                .mapToDouble(part -> (double) heads.get(part) * sizes.get(part))
                .sum();
        if (length % units != 0) {
            throw refusal(
                    tensor,
                    parts.get(0).heads().isEmpty()
                            ? "must have " + parts.size() + " parts that tp_size divides, but has " + length + " for "
                                    + ranks + "; choose another tp_size"
                            : "is " + length + " long, which is not whole heads, of which the configuration gives "
                                    + heads + "; correct that, or give its parts with --rules FILE");
        }
        List<Slice.Range> ranges = new ArrayList<>();
        long start = 0;
        for (int part = 0; part < parts.size(); part++) {
            long count = heads.get(part);
            long size = length / units * sizes.get(part);
            checkShare(tensor, parts.get(part), count, ranks);
            if (parts.get(part).repeats()) {
                checkKvHeadSize(tensor, parts.get(part), count, size, ranks);
            }
            long first = start + rank * count / ranks * size;
            ranges.add(new Slice.Range(first, first + Math.max(1, count / ranks) * size));
            start += count * size;
        }
        return Optional.of(ranges);
    }

    private void checkShare(String tensor, Split.Part part, long heads, int ranks) {
        if (heads % ranks != 0 && (!part.repeats() || ranks % heads != 0)) {
            throw refusal(
                    tensor,
                    "has " + heads + " of " + part.heads().get(0) + ", which " + ranks + " ranks cannot share; choose a"
                            + " tp_size that divides it" + (part.repeats() ? ", or is a multiple of it" : ""));
        }
    }

    /** A count that is left out, or that some layers do not follow, would cut heads in half. */
    private void checkKvHeadSize(String tensor, Split.Part part, long heads, long size, int ranks) {
        boolean counted = sizeOf(part.heads().subList(0, 1)).isPresent();
        if (counted && heads >= ranks) {
            return;
        }
        List<Long> stated = new ArrayList<>();
        Stream.of("head_dim", "v_head_dim").forEach(key -> sizeOf(List.of(key)).ifPresent(stated::add));
        if (stated.isEmpty() && !counted) {
            sizeOf(List.of("hidden_size")).ifPresent(hidden -> stated.add(hidden / heads));
        }
        if (!stated.isEmpty() && !stated.contains(size)) {
            throw refusal(
                    tensor,
                    "would have " + heads + " heads of " + size + ", but the configuration has heads of "
                            + stated.get(0) + "; correct its " + part.heads().get(0) + ", or use --rules FILE");
        }
    }

    private long required(String tensor, List<String> keys) {
        return sizeOf(keys)
                .orElseThrow(() -> refusal(
                        tensor,
                        "is split by " + keys.get(0) + ", which no config.json gives; add it there, or give the number"
                                + " with --rules FILE"));
    }

    private Optional<Long> sizeOf(List<String> keys) {
        Architecture known = architecture.orElseGet(() -> new Architecture(JsonNodeFactory.instance.objectNode()));
        return keys.stream().flatMap(key -> known.size(key).stream()).findFirst();
    }

    private BadFileException refusal(String tensor, String problem) {
        return new BadFileException(model, "tensor '" + tensor + "' " + problem);
    }
}
