package dev.shunt.reshard;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.internal.Require;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/**
 * A rank's local tensor, and which parts of which global tensors it holds or wants. Immutable: each {@code with} method
 * returns a copy. It is checked when a plan is built, on all ranks together.
 */
public final class Shard {
    /** For a side of an entry that this rank has no part in. */
    public static final Shard NONE = of(Tensor.wrap(0, DType.UINT8, 0));

    final Tensor tensor;
    final Optional<Placed> placed;
    final List<Boxed> boxes;
    final Optional<Strided> strided;
    final Optional<Quantized> scaled;

    record Placed(Sharding sharding, Box whole) {}

    record Boxed(String name, Box box, List<Long> localOffset) {}

    record Strided(List<Long> shape, List<Long> strides) {}

    private Shard(
            Tensor tensor,
            Optional<Placed> placed,
            List<Boxed> boxes,
            Optional<Strided> strided,
            Optional<Quantized> scaled) {
        this.tensor = requireNonNull(tensor);
        this.placed = placed;
        this.boxes = boxes;
        this.strided = strided;
        this.scaled = scaled;
    }

    /** This rank's part of the global tensor that its entry names. Outside the mesh, {@code local} must be empty. */
    public static Shard of(Tensor local, Sharding sharding, long... globalShape) {
        Require.nonNull(local, "local");
        Require.nonNull(sharding, "sharding");
        Require.nonNull(globalShape, "globalShape");
        Placed placed = new Placed(sharding, Box.whole(globalShape));
        return new Shard(local, Optional.of(placed), List.of(), Optional.empty(), Optional.empty());
    }

    /** A tensor whose parts {@link #withBox} will name. */
    public static Shard of(Tensor local) {
        Require.nonNull(local, "local");
        return new Shard(local, Optional.empty(), List.of(), Optional.empty(), Optional.empty());
    }

    /**
     * Adds a box of the global tensor {@code name}. It lies along the last dimensions of the local tensor, and either
     * may have more dimensions in front, in which the box is one long.
     *
     * @param localOffset where its first element is, in each dimension of the local tensor
     */
    public Shard withBox(String name, Box box, long... localOffset) {
        Require.nonNull(name, "name");
        Require.nonNull(box, "box");
        Require.nonNull(localOffset, "localOffset");
        List<Boxed> more = new ArrayList<>(boxes);
        more.add(new Boxed(name, box, listOf(localOffset)));
        return new Shard(tensor, placed, more, strided, scaled);
    }

    /** The local tensor is a view with this shape and these strides, in elements, of the memory that was given. */
    public Shard withStrides(long[] shape, long[] strides) {
        Require.nonNull(shape, "shape");
        Require.nonNull(strides, "strides");
        return new Shard(tensor, placed, boxes, Optional.of(new Strided(listOf(shape), listOf(strides))), scaled);
    }

    /**
     * The local tensor is a payload, and these are the scales of its blocks. Only a target's may be packed or swizzled,
     * and their padding is left as it is. */
    public Shard withScales(Tensor scales, ScaleLayout layout) {
        Require.nonNull(scales, "scales");
        Require.nonNull(layout, "layout");
        return new Shard(tensor, placed, boxes, strided, Optional.of(new Quantized(tensor, scales, layout)));
    }

    private static List<Long> listOf(long[] values) {
        return Arrays.stream(values).boxed().toList();
    }
}
