package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** Names and loads the kernels of one high-throughput handle. */
public final class KernelSet {
    /** What a kernel is for. */
    enum Role {
        ROUTE(Operation.ROUTE),
        WEIGHT_GRADIENTS(Operation.WEIGHT_GRADIENTS),
        GIVEN_WEIGHTS(Operation.GIVEN_WEIGHTS),
        DISPATCH(Operation.DISPATCH),
        COMBINE(Operation.COMBINE),
        EXTENDED_COMBINE(Operation.COMBINE),
        DISPATCH_BACKWARD(Operation.DISPATCH_BACKWARD),
        SCALED_DISPATCH_BACKWARD(Operation.SCALED_DISPATCH_BACKWARD),
        COMBINE_BACKWARD(Operation.COMBINE_BACKWARD);

        final Operation operation;

        Role(Operation operation) {
            this.operation = operation;
        }

        boolean movesRows() {
            return compareTo(DISPATCH) >= 0;
        }
    }

    private KernelSet() {}

    /** Belongs inside a collective. */
    static Map<Role, Kernel> load(Binding binding, HtLayout layout) {
        List<Role> roles = rolesOf(layout.geometry());
        List<Kernel> kernels = binding.comm()
                .device()
                .load(roles.stream()
                        .map(role -> KernelShape.specOf(
                                binding,
                                sourceOf(layout.geometry(), role),
                                Arguments.STRUCT,
                                () -> hostKernelOf(role, binding, layout)))
                        .toList());
        Map<Role, Kernel> loaded = new EnumMap<>(Role.class);
        roles.forEach(role -> loaded.put(role, kernels.get(roles.indexOf(role))));
        return loaded;
    }

    /** All that a handle loads. */
    public static List<KernelSource> sourcesOf(Geometry geometry) {
        return rolesOf(geometry).stream().map(role -> sourceOf(geometry, role)).toList();
    }

    /** Those of {@code route}, and of the weights' gradients. */
    public static List<KernelSource> routingSources(KernelShape shape, boolean masks) {
        return List.of(
                sourceWithoutRows(shape, masks, "route", HostRoute.FACTS),
                sourceWithoutRows(shape, masks, "gradients", HostGradients.FACTS));
    }

    public static KernelSource weightsSource(KernelShape shape, boolean masks) {
        return sourceWithoutRows(shape, masks, "weights", HostWeights.FACTS);
    }

    public static KernelSource dispatchSource(KernelShape shape, boolean masks) {
        return shape.sourceOf("ht", "dispatch", nameOf(shape, masks), Arguments.STRUCT, Arguments.FACTS);
    }

    public static KernelSource combineSource(KernelShape shape, boolean masks, boolean extended) {
        String name = extended ? KernelShape.extended(nameOf(shape, masks)) : nameOf(shape, masks);
        return shape.sourceOf("ht", "combine", name, Arguments.STRUCT, Arguments.FACTS);
    }

    private static List<Role> rolesOf(Geometry geometry) {
        return Arrays.stream(Role.values())
                .filter(role -> role != Role.GIVEN_WEIGHTS || geometry.isExpertMajor())
                .filter(role -> role != Role.SCALED_DISPATCH_BACKWARD
                        || geometry.dispatchRows().isScaled())
                .toList();
    }

    private static KernelSource sourceOf(Geometry geometry, Role role) {
        KernelShape shape = KernelShape.of(geometry, geometry.rowsOf(role.operation));
        boolean masks = geometry.config().masking();
        return switch (role) {
            case ROUTE -> routingSources(shape, masks).get(0);
            case WEIGHT_GRADIENTS -> routingSources(shape, masks).get(1);
            case GIVEN_WEIGHTS -> weightsSource(shape, masks);
            default ->
                role.operation.dispatches()
                        ? dispatchSource(shape, masks)
                        : combineSource(shape, masks, role == Role.EXTENDED_COMBINE);
        };
    }

    private static Consumer<ByteBuffer> hostKernelOf(Role role, Binding binding, HtLayout layout) {
        RowFormat rows = layout.geometry().rowsOf(role.operation);
        return switch (role) {
            case ROUTE -> new HostRoute(binding, layout);
            case WEIGHT_GRADIENTS -> new HostGradients(binding, layout);
            case GIVEN_WEIGHTS -> new HostWeights(binding, layout);
            default ->
                role.operation.dispatches()
                        ? new HostDispatch(binding, layout, rows)
                        : new HostCombine(binding, layout, rows, role == Role.EXTENDED_COMBINE);
        };
    }

    private static String nameOf(KernelShape shape, boolean masks) {
        return masks ? KernelShape.masked(shape.cppName()) : shape.cppName();
    }

    private static KernelSource sourceWithoutRows(KernelShape shape, boolean masks, String name, List<Fact> ownFacts) {
        List<Fact> facts = new ArrayList<>(Arguments.FACTS);
        facts.addAll(ownFacts);
        return shape.withoutRows().sourceOf("ht", name, nameOf(shape.withoutRows(), masks), Arguments.STRUCT, facts);
    }
}
