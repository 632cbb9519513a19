package dev.shunt.reshard.internal.plan;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;

/** Finds the targets of one rank that share memory with its other targets or with its sources. */
public final class Aliasing {
    private Aliasing() {}

    /** Two accesses with equal mappings have each element of a global tensor at the same address. */
    private record Access(
            Declaration owner,
            MemoryExtent memory,
            @Nullable List<Object> mapping) {}

    public static List<String> errorsIn(List<Declaration> declarations, ToLongFunction<View> addresses) {
        List<Access> accesses = new ArrayList<>();
        declarations.forEach(declaration -> addAccesses(declaration, addresses, accesses));
        accesses.sort(Comparator.comparingLong(access -> access.memory.address()));
        Set<String> errors = new LinkedHashSet<>();
        List<Access> open = new ArrayList<>();
        for (Access access : accesses) {
            if (access.owner.isTarget() && access.memory.mayOverlapItself()) {
                errors.add(access.owner + " has strides by which its elements overlap");
            }
            open.removeIf(earlier -> earlier.memory.end() <= access.memory.address());
            open.forEach(earlier -> conflict(earlier, access).ifPresent(errors::add));
            open.add(access);
        }
        return List.copyOf(errors);
    }

    private static Optional<String> conflict(Access first, Access second) {
        Access target = second.owner.isTarget() ? second : first;
        Access other = second.owner.isTarget() ? first : second;
        if (!target.owner.isTarget() || !first.memory.mayOverlap(second.memory)) {
            return Optional.empty();
        }
        if (other.owner.isTarget()) {
            return Optional.of(target.owner + " overlaps " + other.owner + "; each byte of a target is written once");
        }
        return target.mapping != null && target.mapping.equals(other.mapping)
                ? Optional.empty()
                : Optional.of(target.owner + " aliases " + other.owner
                        + "; use separate memory, unless every element is to stay where it is");
    }

    private static void addAccesses(Declaration owner, ToLongFunction<View> addresses, List<Access> accesses) {
        View view = owner.view();
        TargetQuantization quantization = owner.quantization();
        for (Part part : owner.parts()) {
            long address = addresses.applyAsLong(view) + view.offsetOf(part.localOffset());
            long[] strides = view.byteStrides(part.box().dimensions());
            long origin = address;
            for (int dimension = 0; dimension < strides.length; dimension++) {
                origin -= part.box().from()[dimension] * strides[dimension];
            }
            MemoryExtent memory = MemoryExtent.of(
                    address, part.box().shape(), strides, view.dtype().bytes());
            List<Object> mapping = List.of(part.tensor(), view.dtype(), origin, Arrays.toString(strides));
            accesses.add(new Access(owner, memory, quantization == null ? mapping : null));
        }
        View scales = quantization == null || owner.parts().isEmpty() ? null : quantization.scales();
        if (scales != null) {
            long[] strides = scales.byteStrides(scales.shape().length);
            accesses.add(new Access(
                    owner,
                    MemoryExtent.of(
                            addresses.applyAsLong(scales),
                            scales.shape(),
                            strides,
                            scales.dtype().bytes()),
                    null));
        }
    }
}
