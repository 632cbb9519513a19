package dev.shunt.bench.timing;

import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** How many times longer an operation and a GEMM each take while the other runs, on another stream of their GPU. */
public record Slowdowns(double operation, double gemm) {
    private static final int TRIAL_GEMMS = 10;

    /**
     * From the times of two runs of work, alone and when they start together. The one that ends last has had the GPU to
     * itself since the other ended, which is left out.
     */
    public static Slowdowns of(double operationAlone, double gemmAlone, double operation, double gemm) {
        double together = Math.min(operation, gemm);
        return new Slowdowns(slowdown(operationAlone, operation, together), slowdown(gemmAlone, gemm, together));
    }

    /**
     * Collective: the worst rank's, from medians. Each rank has a GPU to itself, and {@code work} is on the timer's
     * stream.
     */
    public static Slowdowns measure(Timer timer, Gemm gemm, Runnable work) {
        Timer ofGemms = new Timer(timer.comm(), gemm.stream(), TRIAL_GEMMS, timer.replays());
        double gemmMicros = ofGemms.timeMeans(gemm::enqueue).median();
        double workMicros = timer.timeMeans(work).median() * timer.repeats();
        int gemms = (int) Math.ceil(workMicros / gemmMicros);
        Clock clock = timer.comm()
                .collectives()
                .together("the benchmark", () -> new Clock(timer.comm().device()));
        Stream stream = timer.stream();
        List<Double> ofWork = new ArrayList<>();
        List<Double> ofGemm = new ArrayList<>();
        ByteBuffer read = ByteBuffer.allocate(3 * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        try (Tensor times = timer.comm().device().allocate(DType.INT64, 3);
                Graph both = stream.capture(() -> {
                    work.run(); // lines the ranks up
                    clock.enqueue(times, 0, stream);
                    gemm.stream().waitFor(stream);
                    IntStream.range(0, timer.repeats()).forEach(repeat -> work.run());
                    clock.enqueue(times, 1, stream);
                    IntStream.range(0, gemms).forEach(repeat -> gemm.enqueue());
                    clock.enqueue(times, 2, gemm.stream());
                    stream.waitFor(gemm.stream());
                })) {
            for (int replay = 0; replay < timer.replays().timed(); replay++) {
                timer.comm().barrier();
                both.launch(stream);
                times.copyTo(read.clear(), stream);
                long[] own = {read.getLong(Long.BYTES) - read.getLong(0), read.getLong(2 * Long.BYTES) - read.getLong(0)
                };
                List<long[]> all = timer.gather(own);
                ofWork.add(all.stream().mapToLong(rank -> rank[0]).max().orElseThrow() / 1e3);
                ofGemm.add(all.stream().mapToLong(rank -> rank[1]).max().orElseThrow() / 1e3);
            }
        }
        return of(workMicros, gemms * gemmMicros, new Samples(ofWork).median(), new Samples(ofGemm).median());
    }

    /** Work that stood still meanwhile counts as a hundredth done. */
    private static double slowdown(double alone, double time, double together) {
        return together / Math.max(alone - (time - together), alone / 100);
    }
}
