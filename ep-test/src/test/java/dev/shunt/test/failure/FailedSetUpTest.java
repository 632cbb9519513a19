package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Usage;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Fails each allocation of a set-up in turn, on one rank. */
class FailedSetUpTest {
    private static final int RANKS = 3;
    private static final int UNLUCKY = 1;

    @ParameterizedTest
    @ValueSource(ints = {RANKS, 2})
    void allRanksFailNothingIsKeptAndTheNextTryWorks(int ranksPerNode) {
        int failures = 0;
        while (setUpFailsAt(failures, ranksPerNode)) {
            failures++;
        }
        assertThat(failures).isGreaterThan(30);
    }

    private static boolean setUpFailsAt(int allocation, int ranksPerNode) {
        Faulty faulty = new Faulty();
        Backend backend = (Backend)
                Proxy.newProxyInstance(Backend.class.getClassLoader(), new Class<?>[] {Backend.class}, faulty);
        Communicator.Builder nodes =
                Communicator.builder().ranksPerNode(ranksPerNode).variable("SHUNT_TRANSPORT", "tcp");
        AtomicInteger failed = new AtomicInteger();
        new ThreadLauncher(List.of(backend), nodes).run(RANKS, communicator -> {
            faulty.untilFailure.set(communicator.rank() == UNLUCKY ? allocation : -1);
            try (Cleanup made = new Cleanup()) {
                setUp(communicator, made);
            } catch (ShuntException e) {
                assertThat(e).as("allocation " + allocation).hasMessageContaining(Faulty.MESSAGE);
                failed.incrementAndGet();
            }
            faulty.untilFailure.set(-1);
            try (GroupFixture fixture = new GroupFixture(communicator, shape(EpConfig.lowLatency()))) {
                fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, 4));
            }
        });
        assertThat(failed.get())
                .as("the ranks that failed at allocation " + allocation)
                .isIn(0, RANKS);
        assertThat(faulty.held)
                .as("what is held after allocation " + allocation)
                .hasValue(0);
        return failed.get() > 0;
    }

    private static EpConfig shape(EpConfig.Builder config) {
        return config.experts(6).topK(2).hidden(32).maxTokens(4).build();
    }

    private static void setUp(Communicator communicator, Cleanup made) {
        for (EpConfig.Builder config : List.of(
                EpConfig.lowLatency().masking(true),
                EpConfig.lowLatency().counters(true),
                EpConfig.highThroughput().stagingBudget(1 << 20))) {
            EpGroup group = made.add(EpGroup.create(communicator, shape(config)), EpGroup::close);
            long before = group.stagingBytes();
            EpHandle handle;
            try {
                handle = group.newHandle(HandleConfig.of(Layout.EXPERT_MAJOR).withQuantizedDispatch(Recipe.mxfp8()));
            } catch (ShuntException e) {
                assertThat(group.stagingBytes()).isEqualTo(before);
                throw e;
            }
            made.add(handle.allocateReceived(), Received::close);
        }
        Resharder resharder = made.add(Resharder.create(communicator), Resharder::close);
        Tensor rows = made.add(communicator.allocate(DType.BF16, 2, 6), Tensor::close);
        Tensor columns = made.add(communicator.allocate(DType.BF16, 6, 2), Tensor::close);
        Mesh mesh = Mesh.startingAt(0, RANKS);
        Shard source = Shard.of(rows, Sharding.of(mesh, Sharding.shard(0)), 6, 6);
        Shard target = Shard.of(columns, Sharding.of(mesh, Sharding.shard(1)), 6, 6);
        resharder.plan().add("w", source, target).build();
        made.add(
                        Refitter.builder(communicator)
                                .changesOnly(Refitter.Memory.HOST)
                                .add("w", source, target)
                                .build(),
                        Refitter::close)
                .run(1, made.add(communicator.device().newStream(), Stream::close));
        made.add(communicator.split(0, 0), Communicator::close);
    }

    /** The host, but a thread's allocation fails when its count runs out. */
    private static final class Faulty implements InvocationHandler {
        static final String MESSAGE = "out of memory, as planned";

        final ThreadLocal<Integer> untilFailure = ThreadLocal.withInitial(() -> -1);
        final AtomicInteger held = new AtomicInteger();

        @Override
        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            return switch (method.getName()) {
                case "allocateBytes", "allocateMapped" -> allocate((Long) arguments[0]);
                case "allocate" -> allocate((DType) arguments[0], (long[]) arguments[1]);
                case "enableAccessTo", "reaches" -> true;
                case "equals" -> proxy == arguments[0];
                default -> onHost(method, arguments);
            };
        }

        private Tensor allocate(DType dtype, long[] shape) {
            Allocation memory = allocate(DenseTensor.bytesOf(dtype, shape));
            return DenseTensor.owning(Backend.of(Device.cpu()), memory.address(), memory::release, dtype, shape);
        }

        private Allocation allocate(long bytes) {
            untilFailure.set(untilFailure.get() - 1);
            if (untilFailure.get() == -1) {
                throw new ShuntException(MESSAGE);
            }
            Allocation memory = NativeHeap.allocate(bytes);
            held.incrementAndGet();
            return new Allocation(memory.address(), bytes, () -> {
                held.decrementAndGet();
                memory.release();
            });
        }

        private static Object onHost(Method method, Object[] arguments) throws Throwable {
            try {
                return method.invoke(Device.cpu(), arguments);
            } catch (InvocationTargetException e) {
                throw e.getCause();
            }
        }
    }
}
