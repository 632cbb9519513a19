package dev.shunt.device.internal;

import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The host's part of a graph of Shunt's: what its calls used, which must still be open at each launch, and the state
 * that they would have changed, which each launch changes instead.
 */
public final class Capture {
    private static final ThreadLocal<@Nullable Recorder> RECORDER = new ThreadLocal<>();

    private final List<Lifetime> used;
    private final List<Runnable> effects;

    private record Recorder(Set<Lifetime> used, List<Runnable> effects) {}

    private Capture(Recorder recorder) {
        used = List.copyOf(recorder.used);
        effects = List.copyOf(recorder.effects);
    }

    /** Runs the work of a capture. */
    public static Capture of(Runnable work) {
        Recorder outer = RECORDER.get();
        Recorder recorder = new Recorder(new LinkedHashSet<>(), new ArrayList<>());
        RECORDER.set(recorder);
        try {
            work.run();
        } finally {
            RECORDER.set(outer);
        }
        return new Capture(recorder);
    }

    /** If not, and yet a stream is being captured, the graph is another framework's, whose launches are not seen. */
    public static boolean isRecording() {
        return RECORDER.get() != null;
    }

    /**
     * Has each launch run {@code effect}. Another framework's graph may be launched at any time, so that runs it now.
     */
    public static void onLaunch(Runnable effect) {
        Recorder recorder = RECORDER.get();
        if (recorder == null) {
            effect.run();
        } else {
            recorder.effects.add(effect);
        }
    }

    static void recordUse(Lifetime lifetime) {
        Recorder recorder = RECORDER.get();
        if (recorder != null) {
            recorder.used.add(lifetime);
        }
    }

    /** Comes before a launch, which ends with {@link Lifetime#endCall}. Allocates nothing. */
    public void useAll() {
        for (int i = 0; i < used.size(); i++) {
            if (!used.get(i).use()) {
                throw new IllegalStateException("the graph uses " + used.get(i).closedOwner()
                        + ", which has been closed since it was captured; capture it again");
            }
            if (used.get(i).isAsleep()) {
                throw new IllegalStateException(
                        "the graph uses " + used.get(i).closedOwner() + ", which is asleep; call wake first");
            }
        }
    }

    /** Follows a launch, which may itself have been captured. Allocates nothing otherwise. */
    public void applyEffects(BackendStream stream) {
        boolean captured = stream.isCapturing();
        for (int i = 0; i < effects.size(); i++) {
            if (captured) {
                onLaunch(effects.get(i));
            } else {
                effects.get(i).run();
            }
        }
    }
}
