package dev.shunt.test.harness.ep;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.GuardedAllocator;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Routers;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.LongFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** One rank's group and stream, and all that is made on them. Creating one is collective. */
public final class GroupFixture implements AutoCloseable {
    private final Cleanup cleanup = new Cleanup();
    private final Communicator communicator;
    private final EpGroup group;
    private final Stream stream;
    private final List<GuardedTensor> handleMemory = new ArrayList<>();
    private final Map<EpHandle, GuardedTensor> workspaces = new HashMap<>();

    public GroupFixture(Communicator communicator, EpConfig config) {
        this.communicator = communicator;
        group = cleanup.add(EpGroup.create(communicator, config), EpGroup::close);
        stream = newStream();
    }

    public Communicator communicator() {
        return communicator;
    }

    public EpGroup group() {
        return group;
    }

    /** As far as this rank knows. */
    public Set<Integer> maskedRanks() {
        Set<Integer> active = group.activeRanks();
        return IntStream.range(0, communicator.size())
                .filter(rank -> !active.contains(rank))
                .boxed()
                .collect(Collectors.toSet());
    }

    public Stream stream() {
        return stream;
    }

    public Stream newStream() {
        return cleanup.add(communicator.device().newStream(), Stream::close);
    }

    /** Collective. */
    public Step newStep(Layout layout, Usage usage) {
        return newStep(HandleConfig.of(layout), usage);
    }

    /** Collective: a new handle, and buffers for it. */
    public Step newStep(HandleConfig handle, Usage usage) {
        return stepOn(newHandle(handle, usage), handle, usage);
    }

    /** Collective: buffers for a handle that was made with {@code config}. */
    public Step stepOn(EpHandle handle, HandleConfig config, Usage usage) {
        return new Step(this, handle, usage, DispatchInputs.of(shapeOf(config), config));
    }

    /** Collective. */
    public EpHandle newHandle(HandleConfig handle, Usage usage) {
        if (!usage.ownsMemory()) {
            return cleanup.add(group.newHandle(handle), EpHandle::close);
        }
        GuardedTensor memory = allocate("the handle's memory", Usage.PLAIN, DType.UINT8, group.handleBytes(handle));
        memory.poison();
        stream.synchronize();
        handleMemory.add(memory);
        return cleanup.add(group.newHandle(handle, memory.tensor()), EpHandle::close);
    }

    public List<Integer> readIntegers(Tensor tensor) {
        ByteBuffer bytes = ByteBuffer.allocate((int) tensor.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        tensor.copyTo(bytes, stream);
        return IntStream.range(0, bytes.capacity() / Integer.BYTES)
                .mapToObj(bytes.asIntBuffer()::get)
                .toList();
    }

    void checkHandleMemory() {
        handleMemory.forEach(GuardedTensor::expectGuardsIntact);
    }

    List<Integer> nodeOfRank() {
        return CommunicatorImpl.of(communicator).topology().nodeOfRank();
    }

    public Graph capture(Runnable work) {
        return cleanup.add(stream.capture(work), Graph::close);
    }

    /** {@code tokens} on every rank, with uniform routing. */
    public Batch randomBatch(long seed, int tokens) {
        return randomBatch(seed, Batch.evenly(communicator.size(), tokens));
    }

    public Batch randomBatch(long seed, int[] counts) {
        return Batch.generate(
                seed,
                counts,
                Routers.uniform(group.config().experts(), group.config().topK()));
    }

    /** The group's settings, with the sizes and type of a handle. */
    EpConfig shapeOf(HandleConfig handle) {
        EpConfig config = group.config();
        return config.toBuilder()
                .topK(handle.topK().orElse(config.topK()))
                .hidden(handle.hidden().orElse(config.hidden()))
                .dtype(handle.dtype().orElse(config.dtype()))
                .build();
    }

    /** The ranks that may send rows to this one, in order. */
    List<Integer> sendersHere() {
        boolean hosts = group.placement().expertsOn(communicator.rank()).length > 0;
        return group.config()
                .senders()
                .map(senders -> hosts ? senders.stream().sorted().toList() : List.<Integer>of())
                .orElse(IntStream.range(0, communicator.size()).boxed().toList());
    }

    Reference referenceFor(HandleConfig handle) {
        EpConfig config = shapeOf(handle);
        List<Integer> placement = SlotNames.ranksIn(group.placement());
        Element element = Recipes.elementOf(config.dtype());
        return new Reference(
                communicator.size(), placement, element, config.hidden(), handle.layout() == Layout.EXPERT_MAJOR);
    }

    GuardedTensor allocate(String name, Usage usage, DType dtype, long... shape) {
        return guard(name, bytes -> communicator.device().allocate(DType.UINT8, bytes), usage, dtype, shape);
    }

    /** Collective, since other ranks may want theirs in a window even if this one does not. */
    GuardedTensor allocateShared(String name, Usage usage, boolean inWindow, DType dtype, long... shape) {
        if (inWindow) {
            return guard(name, bytes -> communicator.allocate(DType.UINT8, bytes), usage, dtype, shape);
        }
        communicator.allocate(DType.UINT8, 0).close();
        return allocate(name, usage, dtype, shape);
    }

    /** Collective: the received tokens of a handle with a workspace, which all its steps share. */
    GuardedTensor workspaceOf(EpHandle handle) {
        return workspaces.computeIfAbsent(handle, unused -> {
            Tensor tokens =
                    cleanup.add(handle.allocateReceived(), Received::close).tokens();
            return new GuardedTensor("rank " + communicator.rank() + ": the workspace", tokens, stream);
        });
    }

    /** Collective, as each allocation of the result is. */
    GuardedAllocator sharedAllocator(Usage usage, boolean inWindow) {
        return (name, dtype, shape) -> allocateShared(name, usage, inWindow, dtype, shape);
    }

    private GuardedTensor guard(String name, LongFunction<Tensor> allocator, Usage usage, DType dtype, long... shape) {
        String label = "rank " + communicator.rank() + ": " + name;
        return cleanup.add(
                new GuardedTensor(label, allocator, usage.misaligned(), stream, dtype, shape), GuardedTensor::close);
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
