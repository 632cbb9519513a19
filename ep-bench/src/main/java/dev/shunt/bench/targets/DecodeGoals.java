package dev.shunt.bench.targets;

import dev.shunt.bench.targets.Goal.Result;
import dev.shunt.bench.targets.Goal.Unit;
import java.util.ArrayList;
import java.util.List;

/** The targets for a whole low-latency step, with no id dropped. */
final class DecodeGoals {
    private static final String WHOLE = " --disable-token-dropping --timing ";
    private static final String EIGHT = Goals.EIGHT + WHOLE + "step";
    private static final String IN_LAYER = Goals.LOW_LATENCY + WHOLE + "in-layer";
    static final String ONE = Goals.LOW_LATENCY + WHOLE + "step";

    private static final List<Integer> TOKENS = List.of(1, 8, 32, 128);
    private static final double REPORTED = Double.NaN;

    private DecodeGoals() {}

    static List<Goal> all() {
        List<Goal> goals = new ArrayList<>();
        goals.addAll(times("8 ranks, rm, --zcopy", EIGHT + " -L rm --zcopy", 10.5, 16, 26.5, 90));
        goals.addAll(times("8 ranks, rm, --workspace", EIGHT + " -L rm --workspace", 10.5, 13.7, 23, 85));
        goals.addAll(times("8 ranks, rm, staged", EIGHT + " -L rm", REPORTED, REPORTED, REPORTED, REPORTED));
        goals.addAll(times("8 ranks, em, --zcopy", EIGHT + " --zcopy", 12, 18.5, 33, 105));
        goals.addAll(times("8 ranks, em, staged", EIGHT, 12, 18.5, REPORTED, 155));
        goals.addAll(times(
                "8 ranks, rm, --zcopy, fp8",
                EIGHT + " -L rm --zcopy --dispatch-quantization fp8",
                REPORTED,
                REPORTED,
                REPORTED,
                REPORTED));
        goals.add(time(
                "8 ranks, rm, --zcopy, 8 tokens of 128",
                16,
                EIGHT + " -L rm --zcopy -t 128 --dispatch-less-than-max-tokens 8"));
        for (int tokens : List.of(8, 128)) {
            goals.add(ofStaged("split", 1.15, " --split both", tokens));
            goals.add(ofStaged("masked", 1.25, " --masking", tokens));
        }
        List.of(1, 8).forEach(tokens -> goals.add(ofReplicas(tokens)));
        goals.addAll(times("1 rank, rm", ONE + " -L rm", 7.3, 7.4, 8.2));
        goals.addAll(times("1 rank, em", ONE, 7.6, 8.5, 13.8));
        List.of(8, 32, 128).forEach(tokens -> goals.add(inLayer(tokens)));
        return goals;
    }

    /** The last target is for the most tokens. */
    private static List<Goal> times(String name, String command, double... targets) {
        List<Goal> goals = new ArrayList<>();
        for (int i = 0; i < targets.length; i++) {
            int tokens = TOKENS.get(TOKENS.size() - targets.length + i);
            goals.add(time(name + ", " + tokens + " tokens", targets[i], command + " -t " + tokens));
        }
        return goals;
    }

    private static Goal time(String name, double target, String command) {
        return new Goal("decode: " + name, Unit.MICROS, target, runs -> {
            Runs.Timing timing = runs.of(command);
            return Result.of(timing.micros(), timing);
        });
    }

    private static Goal ofStaged(String kind, double target, String flags, int tokens) {
        String staged = EIGHT + " -t " + tokens;
        return new Goal("decode: 8 ranks, em, " + kind + ", " + tokens + " tokens", Unit.STAGED, target, runs -> {
            Runs.Timing timing = runs.of(staged + flags);
            return Result.of(timing.micros() / runs.of(staged).micros(), timing);
        });
    }

    private static Goal ofReplicas(int tokens) {
        String plain = EIGHT + " -L rm --zcopy -t " + tokens;
        return new Goal("decode: 8 ranks, rm, replicas, " + tokens + " tokens", Unit.ADDED, 1, runs -> {
            Runs.Timing timing = runs.of(plain + " --spare-slots 16");
            return Result.of(timing.micros() - runs.of(plain).micros(), timing);
        });
    }

    private static Goal inLayer(int tokens) {
        return new Goal("decode: 1 rank, em, in a layer, " + tokens + " tokens", Unit.OVER_FLOOR, 4, runs -> {
            Runs.Timing timing = runs.of(IN_LAYER + " -t " + tokens);
            return Result.of(timing.micros() - timing.floorMicros(), timing);
        });
    }
}
