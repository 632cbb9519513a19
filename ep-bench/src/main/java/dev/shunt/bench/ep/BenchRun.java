package dev.shunt.bench.ep;

import dev.shunt.bench.timing.Evictor;
import dev.shunt.bench.timing.Gemm;
import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Replays;
import dev.shunt.bench.timing.Slowdowns;
import dev.shunt.bench.timing.Timer;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.stress.MaskScenario;
import dev.shunt.test.reference.Batch;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** One rank's part of {@code ep_bench}: it times, validates, and on rank 0 reports. */
public record BenchRun(BenchFlags flags, Setup setup, Replays counts, BenchReport report) {
    private static final int CHECKED_STEPS = 3;

    /** Collective. */
    public void run(Communicator communicator) {
        CommunicatorImpl comm = CommunicatorImpl.of(communicator);
        EpConfig config = setup.config();
        try (GroupFixture fixture = new GroupFixture(communicator, config);
                Evictor evictor = flags.timing() == Timing.IN_LAYER
                        ? comm.collectives().together("the benchmark", () -> new Evictor(comm))
                        : null) {
            Optional<Runnable> layer = Optional.ofNullable(evictor).map(gemm -> () -> gemm.enqueue(fixture.stream()));
            Step step = fixture.newStep(flags.options().handle(config.hidden()), setup.usage());
            if (flags.maskTest()) {
                new MaskScenario(fixture, step, seed -> flags.workload().batch(config, comm.size(), seed)).run();
            }
            Timer timer = new Timer(comm, fixture.stream(), repeatsFor(comm, config), counts);
            Batch timed = flags.workload().batch(config, comm.size(), 1);
            flags.workload().balance(step.handle(), timed, comm.topology().nodeOfRank());
            StepMeter meter = new StepMeter(fixture, step, timed, timer);
            double imbalance = meter.imbalance();
            setProfiling(comm, true);
            List<Measurement> results =
                    flags.timing() == Timing.OPERATIONS ? timeOperations(meter) : List.of(meter.step(layer));
            setProfiling(comm, false);
            Map<String, Slowdowns> slowdowns = flags.besideGemm() ? besideGemm(comm, meter) : Map.of();
            if (flags.baseline()) {
                compare(fixture, step, meter, results);
            }
            List<Measurement> reported =
                    results.stream().map(result -> result.withSwap(timer)).toList();
            MemoryReport memory = MemoryReport.of(fixture, step, timer);
            if (flags.validate()) {
                step.load(flags.workload().batch(config, comm.size(), 2));
                communicator.barrier();
                validate(fixture, step, () -> meter.enqueueStep(layer.orElse(() -> {}), step.expertOutput()));
            }
            if (comm.rank() == 0) {
                report.print(reported, new BenchReport.Findings(memory, imbalance, slowdowns), communicator, setup);
            }
        }
    }

    private List<Measurement> timeOperations(StepMeter meter) {
        List<Measurement> results = new ArrayList<>();
        if (flags.options().isHighThroughput()) {
            results.add(meter.route());
        }
        results.add(meter.dispatch());
        if (!flags.dispatchOnly()) {
            results.add(meter.combine());
        }
        return results;
    }

    private Map<String, Slowdowns> besideGemm(CommunicatorImpl comm, StepMeter meter) {
        comm.barrier();
        try (Cleanup cleanup = new Cleanup()) {
            Gemm gemm = comm.collectives().together("the benchmark", () -> {
                if (comm.topology().ranksOnDevice() > 1) {
                    throw new IllegalArgumentException("--beside-gemm needs a GPU for each rank, but "
                            + comm.topology().ranksOnDevice() + " share one; use --ranks 1");
                }
                return cleanup.add(
                        new Gemm(comm.device(), setup.config().maxSms().orElse(0)), Gemm::close);
            });
            return meter.beside(gemm, flags.dispatchOnly());
        }
    }

    /** Adds the baseline's results, and validates it if that was asked for. */
    private void compare(GroupFixture fixture, Step step, StepMeter meter, List<Measurement> results) {
        CommunicatorImpl comm = CommunicatorImpl.of(fixture.communicator());
        Geometry geometry = ((AbstractHandle) step.handle()).geometry();
        try (Baseline plain = new Baseline(comm, geometry)) {
            Baseline.Steps timed = plain.prepare(step, flags.workload().batch(geometry.config(), comm.size(), 1));
            for (Measurement own : List.copyOf(results)) {
                if (!own.op().equals("route")) {
                    Consumer<Stream> work = own.op().equals("dispatch") ? timed.dispatch() : timed.combine();
                    results.add(meter.instead(own, "nccl", work, timed.traffic()));
                }
            }
            if (flags.validate()) {
                plain.validate(step, flags.workload().batch(geometry.config(), comm.size(), 3), fixture.stream());
            }
            plain.checkErrors();
            comm.barrier();
        }
    }

    // Repeats spread a graph's launch over many operations. The host has no launch to hide; but over a network, a
    // small operation is shorter than the spread with which ranks leave the barrier before it.
    private int repeatsFor(CommunicatorImpl comm, EpConfig config) {
        if (!comm.device().isCuda()) {
            return comm.topology().multiNode() ? Math.max(1, 64 / config.maxTokens()) : 1;
        }
        return flags.workload().tokensSent(config) >= 4096 ? 10 : 100;
    }

    private void setProfiling(CommunicatorImpl comm, boolean on) {
        if (flags.profile()) {
            comm.barrier();
            if (comm.topology().firstOnDevice()) {
                comm.device().setProfiling(on);
            }
            comm.barrier();
        }
    }

    /** Steps are checked as they were timed, back to back in a graph, but with the reference's experts. */
    private void validate(GroupFixture fixture, Step step, Runnable wholeStep) {
        step.route(fixture.stream());
        if (flags.timing() != Timing.OPERATIONS) {
            fixture.capture(() -> IntStream.range(0, CHECKED_STEPS).forEach(repeat -> wholeStep.run()))
                    .launch(fixture.stream());
        } else if (flags.dispatchOnly()) {
            step.dispatch(fixture.stream());
        } else {
            step.move(fixture.stream());
        }
        step.checkErrors();
        step.checkDispatch();
        if (!flags.dispatchOnly()) {
            step.checkCombine();
        }
        fixture.communicator().barrier(); // nothing is printed until every rank has passed
    }
}
