package dev.shunt.device.internal;

import java.util.function.Supplier;
import jdk.jfr.Category;
import jdk.jfr.Description;
import jdk.jfr.Event;
import jdk.jfr.EventType;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.StackTrace;

/** Shunt's JFR events. Until a recording has started in the process, a call reads one flag and loads no event class. */
public final class Trace {
    /** The rank of what belongs to none. */
    public static final int NO_RANK = -1;

    // A runtime that was linked without the module still runs Shunt from the class path.
    private static final boolean AVAILABLE =
            ModuleLayer.boot().findModule("jdk.jfr").isPresent();
    private static final Span UNRECORDED = (call, rank, size) -> {};

    private Trace() {}

    /** A call that has begun. */
    public interface Span {
        /** {@code size} is its tokens, its launches or its elements. */
        void end(String call, int rank, long size);
    }

    public static boolean isAvailable() {
        return AVAILABLE;
    }

    /** For a call that enqueues work. Allocates nothing unless it is being recorded. */
    public static Span operation() {
        return mayRecord() ? OperationEvent.start() : UNRECORDED;
    }

    public static <T> T setUp(String call, int rank, Supplier<T> work) {
        return mayRecord() ? SetUpEvent.around(call, rank, work) : work.get();
    }

    public static <T> T compilation(String kernel, Supplier<T> work) {
        return mayRecord() ? CompilationEvent.around(kernel, work) : work.get();
    }

    /** Returns its argument. */
    public static <T extends Throwable> T error(T thrown) {
        if (mayRecord()) {
            ErrorEvent.commit(thrown);
        }
        return thrown;
    }

    private static boolean mayRecord() {
        return AVAILABLE && FlightRecorder.isInitialized();
    }

    @Name("dev.shunt.Operation")
    @Label("Operation")
    @Description("On a GPU, the duration is that of enqueuing it")
    @Category("Shunt")
    @StackTrace(false)
    static final class OperationEvent extends Event implements Span {
        private static final EventType TYPE = EventType.getEventType(OperationEvent.class);

        String call = "";
        int rank;
        long size;

        static Span start() {
            if (!TYPE.isEnabled()) {
                return UNRECORDED;
            }
            OperationEvent event = new OperationEvent();
            event.begin();
            return event;
        }

        @Override
        public void end(String name, int ofRank, long ofSize) {
            call = name;
            rank = ofRank;
            size = ofSize;
            commit();
        }
    }

    abstract static class TimedEvent extends Event {
        final <T> T time(Supplier<T> work) {
            begin();
            try {
                return work.get();
            } finally {
                commit();
            }
        }
    }

    @Name("dev.shunt.SetUp")
    @Label("Set-up")
    @Category("Shunt")
    static final class SetUpEvent extends TimedEvent {
        String call = "";
        int rank;

        static <T> T around(String call, int rank, Supplier<T> work) {
            SetUpEvent event = new SetUpEvent();
            event.call = call;
            event.rank = rank;
            return event.time(work);
        }
    }

    @Name("dev.shunt.Compilation")
    @Label("Kernel Compilation")
    @Category("Shunt")
    @StackTrace(false)
    static final class CompilationEvent extends TimedEvent {
        String kernel = "";

        static <T> T around(String kernel, Supplier<T> work) {
            CompilationEvent event = new CompilationEvent();
            event.kernel = kernel;
            return event.time(work);
        }
    }

    @Name("dev.shunt.Error")
    @Label("Error")
    @Category("Shunt")
    static final class ErrorEvent extends Event {
        String type = "";
        String message = "";

        static void commit(Throwable thrown) {
            ErrorEvent event = new ErrorEvent();
            event.type = thrown.getClass().getSimpleName();
            event.message = String.valueOf(thrown.getMessage());
            event.commit();
        }
    }
}
