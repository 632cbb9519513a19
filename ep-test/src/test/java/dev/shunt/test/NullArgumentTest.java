package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.CombineInput;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.balance.Balancer;
import dev.shunt.ep.balance.Rebalancer;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.io.Safetensors;
import dev.shunt.quant.Converter;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import java.lang.reflect.Array;
import java.lang.reflect.Constructor;
import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.bytedeco.javacpp.Pointer;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Gives null for each parameter of each public method in turn. */
class NullArgumentTest {
    private static final String REFUSAL =
            ".*IllegalArgumentException.*'\\w+' must not be null|.*IllegalStateException.* is for high throughput.*";

    private final List<Object> samples = new ArrayList<>();

    @TempDir
    Path directory;

    @ParameterizedTest
    @EnumSource
    void everyCallNamesTheArgument(Algorithm algorithm) {
        List<String> faults = new ArrayList<>();
        int tried = 0;
        try (Communicator communicator = Communicator.local(1, Device.cpu()).get(0)) {
            makeSamples(communicator, algorithm);
            for (Executable call : publicCalls()) {
                for (int index = 0; index < call.getParameterCount(); index++) {
                    if (!call.getParameterTypes()[index].isPrimitive()
                            && !call.getAnnotatedParameterTypes()[index].isAnnotationPresent(Nullable.class)) {
                        Throwable thrown = callWithNull(call, index);
                        if (!String.valueOf(thrown).matches(REFUSAL)) {
                            faults.add(call + ", argument " + index + ": " + thrown);
                        }
                        tried++;
                    }
                }
            }
        }
        assertThat(faults).isEmpty();
        assertThat(tried).isGreaterThan(150);
    }

    private static List<Executable> publicCalls() {
        List<Executable> calls = new ArrayList<>();
        for (Class<?> type : PublicApiTest.TYPES) {
            boolean callersOwn = type.isInterface()
                    && (type.getEnclosingClass() == Communicator.class || type == Rebalancer.Loader.class);
            if (!callersOwn && !type.isEnum() && !Throwable.class.isAssignableFrom(type)) {
                calls.addAll(List.of(type.getDeclaredMethods()));
                calls.addAll(List.of(type.getDeclaredConstructors()));
            }
        }
        calls.removeIf(call ->
                !Modifier.isPublic(call.getModifiers()) || call.getName().equals("equals"));
        // Arrow is optional, and tensor-io has tests of its own.
        calls.removeIf(call -> call.toString().contains("Arrow"));
        return calls;
    }

    private Throwable callWithNull(Executable call, int index) {
        Object[] arguments =
                Arrays.stream(call.getParameterTypes()).map(this::sampleOf).toArray();
        arguments[index] = null;
        Throwable thrown = catchThrowable(() -> {
            if (call instanceof Method method) {
                boolean isStatic = Modifier.isStatic(method.getModifiers());
                method.invoke(isStatic ? null : sampleOf(method.getDeclaringClass()), arguments);
            } else {
                ((Constructor<?>) call).newInstance(arguments);
            }
        });
        return thrown instanceof InvocationTargetException wrapper ? wrapper.getCause() : thrown;
    }

    private Object sampleOf(Class<?> type) {
        if (type.isArray()) {
            Object array = Array.newInstance(type.getComponentType(), 1);
            Array.set(array, 0, sampleOf(type.getComponentType()));
            return array;
        }
        if (type.isPrimitive()) {
            return type == boolean.class ? true : (Object) (byte) 1;
        }
        return samples.stream().filter(type::isInstance).findFirst().orElseGet(() -> type.getEnumConstants()[0]);
    }

    private void makeSamples(Communicator communicator, Algorithm algorithm) {
        Device cpu = Device.cpu();
        Stream stream = cpu.newStream();
        Tensor tensor = communicator.allocate(DType.BF16, 1, 1);
        EpConfig.Builder builder =
                algorithm == Algorithm.LOW_LATENCY ? EpConfig.lowLatency() : EpConfig.highThroughput();
        EpConfig config = builder.experts(1).topK(1).hidden(1).maxTokens(1).build();
        EpGroup group = EpGroup.create(communicator, config);
        HandleConfig handle = HandleConfig.of(Layout.EXPERT_MAJOR);
        Resharder resharder = Resharder.create(communicator);
        Mesh mesh = Mesh.startingAt(0, 1);
        Sharding sharding = Sharding.of(mesh, Sharding.replicate());
        Shard shard = Shard.of(tensor, sharding, 1, 1);
        Communicator.AllGather allGather = List::of;
        Runnable nothing = () -> {};

        samples.addAll(List.of("text", Duration.ofSeconds(1), Path.of("."), ByteBuffer.allocate(2), nothing));
        samples.addAll(List.of(List.of(0), Set.of(0), Map.of(), new Pointer(), DType.BF16));
        samples.addAll(List.of(cpu, stream, stream.capture(nothing), tensor));
        samples.addAll(List.of(communicator, Communicator.builder(), allGather, new NoAllocator()));
        samples.addAll(List.of(builder, config, group, handle, group.newHandle(handle), Placement.contiguous(1, 1)));
        samples.addAll(
                List.of(Received.expertMajor(tensor, tensor), new Gradients(tensor, tensor), CombineInput.of(tensor)));
        samples.addAll(List.of(new Forwarding(DType.UINT8, DType.UINT8, 1), new Quantized(tensor, tensor)));
        samples.addAll(List.of(Recipe.mxfp8(), Quantizer.create(cpu, Recipe.mxfp8(), DType.BF16)));
        samples.addAll(List.of(Converter.create(cpu, DType.BF16, DType.FP32), ReshardConfig.defaults()));
        samples.addAll(List.of(resharder, resharder.plan(), mesh, sharding, Sharding.replicate(), shard, Box.whole(1)));
        samples.addAll(List.of(
                Refitter.builder(communicator), Refitter.builder(communicator).build()));
        Rebalancer.Loader loader = (expert, weights, on) -> {};
        samples.addAll(List.of(Rebalancer.create(communicator), Balancer.forNodes(List.of(0)), loader));
        Path file = directory.resolve("w.safetensors");
        Safetensors.write(file, Map.of("text", tensor), Map.of(), stream);
        samples.add(Safetensors.open(file));
        samples.add(resharder
                .plan()
                .add("w", shard, Shard.of(communicator.allocate(DType.BF16, 1, 1), sharding, 1, 1))
                .build());
    }

    private static final class NoAllocator implements Communicator.Allocator {
        @Override
        public long allocate(long bytes) {
            return 0;
        }

        @Override
        public void free(long address, long bytes) {}
    }
}
