package dev.shunt.reshard;

import dev.shunt.reshard.internal.plan.Cuboid;
import dev.shunt.reshard.internal.plan.Part;
import dev.shunt.reshard.internal.plan.PlanErrors;
import dev.shunt.reshard.internal.plan.View;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;

/** Finds the boxes of a shard, and refuses those that do not fit its local tensor. */
final class ShardParts {
    private ShardParts() {}

    /** Without the empty ones. */
    static List<Part> of(Shard shard, String name, View view, Request.Place place) {
        boolean hasElements = Arrays.stream(view.shape()).allMatch(length -> length > 0);
        if (shard.placed.isPresent() == !shard.boxes.isEmpty() && (hasElements || shard.placed.isPresent())) {
            throw new IllegalArgumentException("needs either a sharding or boxes, to say what it is part of");
        }
        List<Part> parts = new ArrayList<>();
        shard.placed
                .flatMap(placed -> placedPart(placed, name, view, place, hasElements))
                .ifPresent(parts::add);
        shard.boxes.forEach(boxed -> parts.add(boxedPart(boxed, view)));
        parts.removeIf(part -> part.box().volume() == 0);
        return parts;
    }

    private static Optional<Part> placedPart(
            Shard.Placed placed, String name, View view, Request.Place place, boolean hasElements) {
        int ranks = place.ranks();
        Sharding sharding = placed.sharding();
        if (Arrays.stream(sharding.mesh().ranks()).anyMatch(rank -> rank >= ranks)) {
            throw new IllegalArgumentException(
                    "is on " + sharding.mesh() + ", but the communicator has " + ranks + " ranks");
        }
        Optional<Box> box = PlanErrors.explained(
                () -> sharding.boxOf(place.rank(), placed.whole().shape()));
        boolean expectsElements = box.filter(own -> Arrays.stream(own.shape()).allMatch(length -> length > 0))
                .isPresent();
        if (expectsElements ? !Arrays.equals(box.orElseThrow().shape(), view.shape()) : hasElements) {
            throw new IllegalArgumentException(
                    "has the wrong size: it is " + Arrays.toString(view.shape()) + ", but by " + sharding
                            + " this rank has " + box.map(Box::toString).orElse("nothing"));
        }
        return box.filter(own -> expectsElements).map(own -> partOf(name, own, new long[view.shape().length]));
    }

    private static Part boxedPart(Shard.Boxed boxed, View view) {
        long[] offset = boxed.localOffset().stream().mapToLong(Long::longValue).toArray();
        long[] shape = boxed.box().shape();
        long[] local = View.lastOf(shape, view.shape().length, 1);
        Part part = partOf(boxed.name(), boxed.box(), offset);
        boolean fits = offset.length == local.length
                && Arrays.stream(local).reduce(1, Math::multiplyExact)
                        == part.box().volume()
                && IntStream.range(0, local.length)
                        .allMatch(d -> offset[d] >= 0 && offset[d] <= view.shape()[d] - local[d]);
        if (!fits && part.box().volume() > 0) {
            throw new IllegalArgumentException(
                    "has the wrong size: it is " + Arrays.toString(view.shape()) + ", so box " + boxed.box() + " of '"
                            + boxed.name() + "' does not fit at " + Arrays.toString(offset));
        }
        return part;
    }

    private static Part partOf(String name, Box box, long[] localOffset) {
        return new Part(name, box.globalShape(), "", Cuboid.at(box.offset(), box.shape()), localOffset);
    }
}
