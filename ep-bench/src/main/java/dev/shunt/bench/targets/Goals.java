package dev.shunt.bench.targets;

import dev.shunt.bench.targets.Goal.Result;
import dev.shunt.bench.targets.Goal.Unit;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** The project's speed targets. Unless a row says otherwise: H 7168, BF16, top-8 of 256 experts, on one GPU. */
final class Goals {
    static final String LOW_LATENCY = "ep_bench --device cuda --ranks 1 -d 7168";
    static final String HIGH_THROUGHPUT = LOW_LATENCY + " -a ht -q";
    static final String EIGHT = "ep_bench --device cuda --ranks 8 --max-num-sms 16 -d 7168";

    private static final String EIGHT_CHUNKED = EIGHT + " -a ht -q -w 1";
    private static final String QUANTIZE = "reshard_bench --device cuda --quantize-only --recipe ";
    private static final String RESHARD =
            "reshard_bench --device cuda --src-mesh-dims 1,4 --dst-mesh-dims 1,4 --tensor-dims 16384,32768";
    private static final String HOST = "ep_bench --device cpu --ranks 2 -t 128 -w 100 -i 49";
    private static final String FP8_DISPATCH = " --dispatch-quantization fp8 --dispatch-only";
    private static final double NO_CLIFF = 1.3;
    private static final double REPORTED = Double.NaN;

    private Goals() {}

    static List<Goal> all() {
        List<Goal> goals = new ArrayList<>();
        List.of(
                        DecodeGoals.all(),
                        oneRank(),
                        eightRanks(),
                        besideGemm(),
                        otherWork(),
                        cliffs(),
                        formats(),
                        network(),
                        refits(),
                        HostCosts.goals())
                .forEach(goals::addAll);
        return goals;
    }

    private static List<Goal> oneRank() {
        String fewSms = HIGH_THROUGHPUT + " --max-num-sms 16";
        return List.of(
                ratio("1 rank, HT expert-major, 4096 tokens", 1.1, HIGH_THROUGHPUT + " -t 4096"),
                ratio("1 rank, HT flat, 4096 tokens", 1.2, HIGH_THROUGHPUT + " -L fl"),
                perSm("1 rank, HT on 16 SMs: dispatch", 40, 16, fewSms, "route", "dispatch"),
                new Goal(
                        "1 rank, HT on 16 SMs: combine",
                        Unit.MICROS,
                        600,
                        runs -> Result.of(runs.of(fewSms, "combine").micros(), runs.of(fewSms, "combine"))),
                perSm(
                        "1 rank, HT on 32 SMs: dispatch",
                        REPORTED,
                        32,
                        HIGH_THROUGHPUT + " --max-num-sms 32",
                        "route",
                        "dispatch"),
                perSm("1 rank, HT on 32 SMs: combine", REPORTED, 32, HIGH_THROUGHPUT + " --max-num-sms 32", "combine"));
    }

    private static List<Goal> eightRanks() {
        return List.of(
                ratio("8 ranks, LL dispatch", 1.2, EIGHT, "dispatch"),
                ratio("8 ranks, LL combine from a window", 1.15, EIGHT + " --zcopy", "combine"),
                ratio("8 ranks, LL combine, staged", 2.2, EIGHT, "combine"),
                ratio("8 ranks, HT dispatch, with routing", 1.25, EIGHT_CHUNKED + " --zcopy", "route", "dispatch"),
                ratio("8 ranks, HT dispatch, with routing, staged", REPORTED, EIGHT_CHUNKED, "route", "dispatch"),
                ratio("8 ranks, HT combine from a window", 1.1, EIGHT_CHUNKED + " --zcopy", "combine"),
                ratio("8 ranks, HT combine, staged", 2.1, EIGHT_CHUNKED, "combine"),
                ratio(
                        "8 ranks, HT dispatch, with routing, fp8",
                        1.4,
                        EIGHT_CHUNKED + " --zcopy" + FP8_DISPATCH,
                        "route",
                        "dispatch"),
                ratio("8 ranks, LL dispatch, fp8", 1.3, EIGHT + FP8_DISPATCH, "dispatch"),
                compressed("8 ranks, HT", 0.85, EIGHT_CHUNKED, "fp8"),
                compressed("8 ranks, LL", 0.85, EIGHT, "fp8"),
                compressed("8 ranks, LL", 1, EIGHT, "nvfp4"));
    }

    private static Goal compressed(String name, double target, String command, String format) {
        return new Goal(name + " combine, " + format, Unit.STAGED, target, runs -> {
            Runs.Timing timing = runs.of(command + " --combine-quantization " + format, "combine");
            return Result.of(timing.micros() / runs.of(command, "combine").micros(), timing);
        });
    }

    private static List<Goal> besideGemm() {
        String command = HIGH_THROUGHPUT + " --max-num-sms 16 --beside-gemm";
        List<Goal> goals = new ArrayList<>();
        for (String operation : List.of("dispatch", "combine")) {
            goals.add(new Goal(
                    "1 rank, HT on 16 SMs: " + operation + " beside a GEMM",
                    Unit.ALONE,
                    REPORTED,
                    runs -> Result.alone(runs.field(command, operation, "slowdown"))));
            goals.add(new Goal(
                    "1 rank, HT on 16 SMs: a GEMM beside " + operation,
                    Unit.ALONE,
                    REPORTED,
                    runs -> Result.alone(runs.field(command, operation, "gemm_slowdown"))));
        }
        return goals;
    }

    private static List<Goal> otherWork() {
        List<Goal> goals = new ArrayList<>();
        for (String recipe : List.of(
                "fp8 --block 1x128", "fp8 --block 128x128", "mxfp8", "fp8 --block 128x1", "fp8 --block 1xall")) {
            for (String operation : List.of("quantize", "dequantize")) {
                String name = operation + " " + recipe.replace(" --block", "");
                goals.add(ratio(name, recipe.endsWith("x1") ? 1.15 : 1.05, QUANTIZE + recipe, operation));
            }
        }
        goals.addAll(List.of(
                ratio("reshard 1 GiB between windows", 1.1, RESHARD + " --api window"),
                ratio("reshard 1 GiB, staged", 2.1, RESHARD),
                ratio("reshard 1 GiB to 128x128 FP8 between windows", 1.2, RESHARD + " --api window --recipe fp8"),
                ratio("reshard 1 GiB to mxfp8 between windows", 1.3, RESHARD + " --api window --recipe mxfp8"),
                ratio("host, 2 ranks, LL dispatch", 2.5, HOST, "dispatch"),
                ratio("host, 2 ranks, LL combine", 5, HOST, "combine")));
        return goals;
    }

    /** Each has as many tokens as make it move about the bytes of the tuned case. */
    private static List<Goal> cliffs() {
        List<Goal> goals = new ArrayList<>();
        Map<String, Double> sizes = new LinkedHashMap<>();
        List.of(2880, 4096, 5120).forEach(hidden -> sizes.put("-d " + hidden, hidden / 7168.0));
        List.of(4, 10).forEach(topK -> sizes.put("-k " + topK, (1 + topK) / 9.0));
        sizes.forEach((flags, size) -> {
            goals.add(cliff("8 ranks, LL, " + flags, EIGHT, EIGHT + " " + flags + " -t " + Math.round(128 / size)));
            goals.add(cliff(
                    "1 rank, HT, " + flags,
                    HIGH_THROUGHPUT + " -t 4096",
                    HIGH_THROUGHPUT + " " + flags + " -t " + Math.round(4096 / size)));
        });

        String part = " --dispatch-less-than-max-tokens 100";
        goals.addAll(List.of(
                cliff("8 ranks, LL, FP8 dispatch", EIGHT, EIGHT + FP8_DISPATCH + " -t 224", "dispatch"),
                cliff(
                        "1 rank, HT, FP8 dispatch",
                        HIGH_THROUGHPUT + " -t 4096",
                        HIGH_THROUGHPUT + FP8_DISPATCH + " -t 7168",
                        "route",
                        "dispatch"),
                cliff("1 rank, LL, 100 tokens of 1024", LOW_LATENCY + " -t 100", LOW_LATENCY + " -t 1024" + part),
                cliff("1 rank, LL, --skew 1.2", LOW_LATENCY + " -t 128", LOW_LATENCY + " --skew 1.2"),
                cliff("1 rank, HT, --skew 1.2", HIGH_THROUGHPUT + " -t 4096", HIGH_THROUGHPUT + " --skew 1.2"),
                new Goal("cliff: 8 ranks, LL, push, with its staging", Unit.TUNED, NO_CLIFF, Goals::push)));
        return goals;
    }

    /** The floor is the plain swap. NCCL refuses ranks that share a GPU, so without RDMA the transport is TCP. */
    private static List<Goal> network() {
        List<Goal> goals = new ArrayList<>();
        new TreeMap<>(Map.of(1, 90, 8, 135, 128, 1270)).forEach((tokens, target) -> {
            String command = "ep_bench --device cuda --ranks 2 --disable-nvlink -d 7168 -w 3 -i 5 -t " + tokens;
            for (String operation : List.of("dispatch", "combine")) {
                goals.add(new Goal(
                        "network: " + operation + ", " + tokens + (tokens == 1 ? " token" : " tokens"),
                        Unit.MICROS,
                        target,
                        runs -> {
                            double micros = runs.of(command, operation).micros();
                            return new Result(micros, micros, runs.field(command, operation, "swap_us"));
                        }));
            }
        });
        return goals;
    }

    private static List<Goal> refits() {
        String changes = " --changed 0.02";
        String network = RESHARD + " --ranks-per-node 4 --warmup 1 --iterations 3";
        return List.of(
                ratio("refit 1 GiB between windows, 2% changed", 1.8, RESHARD + " --api window" + changes),
                new Goal(
                        "refit 1 GiB over the network, 2% changed",
                        Unit.FULL, 1 / 8.0, runs -> {
                            Runs.Timing timing = runs.of(network + changes);
                            return Result.of(timing.micros() / runs.of(network).micros(), timing);
                        }));
    }

    private static List<Goal> formats() {
        List<Goal> goals = new ArrayList<>();
        for (String format :
                List.of("ue8m0 packed", "mxfp8 swizzled", "nvfp4 swizzled", "fp8-per-token", "fp8-per-tensor")) {
            goals.add(format("8 ranks, LL", EIGHT + " --zcopy", format));
            goals.add(format("1 rank, HT", HIGH_THROUGHPUT, format));
        }
        return goals;
    }

    private static Goal format(String name, String command, String format) {
        String quantizing = command + " --dispatch-only --dispatch-quantization ";
        return new Goal("format: " + name + ", " + format, Unit.FP8, 1.15, runs -> {
            Runs.Timing timing = runs.of(quantizing + format.replace(" ", " --scale-layout "), "dispatch");
            return Result.of(
                    timing.micros() / runs.of(quantizing + "fp8", "dispatch").micros(), timing);
        });
    }

    // Each row that crosses a link is written to a receive buffer and read from it.
    private static Result push(Runs runs) {
        Runs.Timing pushed = runs.of(EIGHT + " --transfer push --dispatch-only");
        double floors = (pushed.floorBytes() + 2.0 * pushed.linkBytes()) / pushed.floorBytes();
        return Result.of(pushed.ratio() / floors / runs.of(EIGHT, "dispatch").ratio(), pushed);
    }

    private static Goal ratio(String name, double target, String command, String... operations) {
        return new Goal(name, Unit.FLOORS, target, runs -> {
            Runs.Timing timing = runs.of(command, operations);
            return Result.of(timing.ratio(), timing);
        });
    }

    private static Goal perSm(String name, double target, int sms, String command, String... operations) {
        return new Goal(name, Unit.PER_SM, target, runs -> {
            Runs.Timing timing = runs.of(command, operations);
            return Result.of(timing.floorBytes() / timing.micros() / 1e3 / sms, timing);
        });
    }

    private static Goal cliff(String name, String tuned, String command, String... operations) {
        return new Goal("cliff: " + name, Unit.TUNED, NO_CLIFF, runs -> {
            Runs.Timing timing = runs.of(command, operations);
            Runs.Timing usual = runs.of(tuned, operations);
            return Result.of(timing.micros() / timing.floorBytes() / (usual.micros() / usual.floorBytes()), timing);
        });
    }
}
