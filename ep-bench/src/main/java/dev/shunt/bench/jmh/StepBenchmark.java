package dev.shunt.bench.jmh;

import dev.shunt.bench.timing.Copy;
import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Level;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OperationsPerInvocation;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;

/**
 * What a step costs the calling thread, beside two bare launches. On a GPU the stream is drained between bursts,
 * outside the timing, so that a full queue never slows the caller. On the host the step has no tokens, which leaves
 * its checks and its protocol.
 */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.MICROSECONDS)
@OperationsPerInvocation(StepBenchmark.BURST)
@Warmup(iterations = 3, time = 500, timeUnit = TimeUnit.MILLISECONDS)
@Measurement(iterations = 5, time = 300, timeUnit = TimeUnit.MILLISECONDS)
@Fork(1)
public class StepBenchmark {
    static final int BURST = 128;

    private Communicator communicator;
    private GroupFixture fixture;
    private Stream stream;
    private EpHandle handle;
    private Tensor ids;
    private Tensor weights;
    private Tensor tokens;
    private Received received;
    private Tensor expertOutput;
    private Tensor output;
    private Tensor nothing;
    private Graph graph;
    private Copy copy;

    @Setup
    public void setUp() {
        Device device = Device.auto();
        communicator = Communicator.local(1, device).get(0);
        fixture = new GroupFixture(
                communicator,
                EpConfig.lowLatency()
                        .experts(256)
                        .topK(8)
                        .hidden(7168)
                        .maxTokens(8)
                        .build());
        stream = fixture.stream();
        Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withWindows(Windows.ALL));
        step.load(fixture.randomBatch(1, device.isCuda() ? 8 : 0));
        handle = step.handle();
        ids = step.ids();
        weights = step.weights();
        tokens = step.tokens();
        received = step.received();
        expertOutput = step.expertOutput();
        output = step.output();
        nothing = Tensor.wrap(0, DType.UINT8, 0);
        graph = fixture.capture(() -> step.enqueue(stream));
        copy = new Copy(Backend.of(device));
    }

    @TearDown(Level.Invocation)
    public void drain() {
        stream.synchronize();
    }

    @TearDown
    public void tearDown() {
        fixture.close();
        communicator.close();
    }

    @Benchmark
    public void step() {
        for (int i = 0; i < BURST; i++) {
            handle.route(ids, weights, stream);
            handle.dispatch(tokens, received, stream);
            handle.combine(expertOutput, output, stream);
        }
    }

    @Benchmark
    public void replayedStep() {
        for (int i = 0; i < BURST; i++) {
            graph.launch(stream);
        }
    }

    @Benchmark
    public void twoBareLaunches() {
        for (int i = 0; i < 2 * BURST; i++) {
            copy.enqueue(nothing, nothing, stream);
        }
    }
}
