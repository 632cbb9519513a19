package dev.shunt.ep.internal;

import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.kernels.internal.counters.CounterBuffer;
import java.time.Duration;
import java.util.List;
import jdk.jfr.Category;
import jdk.jfr.DataAmount;
import jdk.jfr.Event;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.Period;
import jdk.jfr.StackTrace;
import jdk.jfr.Timespan;

/** Shows a group's counters to JFR. */
final class CounterEvents {
    private final CounterBuffer counterBuffer;
    private final int rank;
    // JFR may be inside a hook as it is removed.
    private boolean closed;

    private CounterEvents(CounterBuffer counterBuffer, int rank) {
        this.counterBuffer = counterBuffer;
        this.rank = rank;
    }

    /** Until {@code owner} is cleaned up, which must come before the counters' memory goes. */
    static void publish(CounterBuffer counterBuffer, int rank, Cleanup owner) {
        CounterEvents events = owner.add(new CounterEvents(counterBuffer, rank), CounterEvents::close);
        FlightRecorder.addPeriodicEvent(
                PeerEvent.class, owner.<Runnable>add(events::emitPeers, FlightRecorder::removePeriodicEvent));
        FlightRecorder.addPeriodicEvent(
                ExpertEvent.class, owner.<Runnable>add(events::emitExperts, FlightRecorder::removePeriodicEvent));
    }

    private synchronized void close() {
        closed = true;
    }

    private synchronized void emitPeers() {
        if (closed) {
            return;
        }
        List<Long> bytes = counterBuffer.bytes();
        List<Duration> waited = counterBuffer.waited();
        for (int peer = 0; peer < bytes.size(); peer++) {
            PeerEvent event = new PeerEvent();
            event.rank = rank;
            event.peer = peer;
            event.bytes = bytes.get(peer);
            event.waited = waited.get(peer).toNanos();
            event.commit();
        }
    }

    private synchronized void emitExperts() {
        List<Long> rows = closed ? List.of() : counterBuffer.rows();
        for (int expert = 0; expert < rows.size(); expert++) {
            ExpertEvent event = new ExpertEvent();
            event.rank = rank;
            event.expert = expert;
            event.rows = rows.get(expert);
            event.commit();
        }
    }

    @Name("dev.shunt.Peer")
    @Label("Peer Counters")
    @Category("Shunt")
    @Period("1 s")
    @StackTrace(false)
    static final class PeerEvent extends Event {
        int rank;
        int peer;

        @DataAmount
        long bytes;

        @Timespan
        long waited;
    }

    @Name("dev.shunt.Expert")
    @Label("Expert Counters")
    @Category("Shunt")
    @Period("1 s")
    @StackTrace(false)
    static final class ExpertEvent extends Event {
        int rank;
        int expert;
        long rows;
    }
}
