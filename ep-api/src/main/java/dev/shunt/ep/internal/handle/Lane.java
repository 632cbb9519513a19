package dev.shunt.ep.internal.handle;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.SleepableMemory;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.signal.MarkedWords;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Trace;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.kernels.internal.args.Segment;
import dev.shunt.ep.kernels.internal.ll.BufferLayout;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Two halves of staging, their epochs, and one operation in flight. Growing adds a segment: none is ever moved. */
public final class Lane {
    private final CommunicatorImpl comm;
    private final WaitGuard guard;
    private final SleepableMemory memory;
    private final int index;
    private final Cleanup owner;
    private final List<Segment> segments = new ArrayList<>();
    private final List<Window> routingBuffers = new ArrayList<>();
    private final List<Window> markedBuffers = new ArrayList<>();
    private final List<Region> regions = new ArrayList<>();
    private @Nullable Signals signals;
    private final PendingSend pending = new PendingSend();
    private @Nullable Operation abandoned;

    public Lane(GroupState group, int index, Cleanup owner) {
        comm = group.comm();
        guard = group.guard();
        memory = group.memory();
        this.index = index;
        this.owner = owner;
    }

    /** Part of a collective: allocates this lane's part of a budget. */
    public void fix(String call, BufferSizes part, Cleanup onFailure) {
        if (part.segment() > 0) {
            segmentFor(call, part.segments(), onFailure);
        }
        if (part.region() > 0) {
            regionFor(call, part.region(), onFailure);
        }
    }

    /**
     * Part of a collective: a segment of at least this size on each rank. {@code onFailure} gives back what it adds.
     */
    public Segment segmentFor(String call, List<Long> bytes, Cleanup onFailure) {
        if (signals == null) {
            Cleanup added = addition(onFailure);
            signals = added.add(new Signals(comm, guard, call), Signals::close);
            added.add(() -> signals = null);
        }
        return segments.stream()
                .filter(segment -> segment.holds(bytes))
                .findFirst()
                .orElseGet(() -> {
                    Cleanup added = addition(onFailure);
                    Window window = added.add(
                            memory.add(comm.windows().createZeroed(call, bytes.get(comm.rank()))), Window::close);
                    Segment segment =
                            comm.collectives().together(call, () -> new Segment(comm.device(), window, bytes, added));
                    segments.add(added.add(segment, segments::remove));
                    return segment;
                });
    }

    /** Likewise, what low latency needs beside staging. */
    public LowLatency.Buffers buffersFor(String call, Geometry geometry, Cleanup onFailure) {
        Window routing = windowOf(routingBuffers, call, BufferLayout.routingBytes(geometry), (byte) 0, onFailure);
        long markedBytes = BufferLayout.markedBytes(geometry);
        return new LowLatency.Buffers(
                routing,
                markedBytes == 0 ? null : windowOf(markedBuffers, call, markedBytes, MarkedWords.FILL, onFailure));
    }

    private Window windowOf(List<Window> held, String call, long bytes, byte fill, Cleanup onFailure) {
        return held.stream()
                .filter(window -> window.bytes() >= bytes)
                .findFirst()
                .orElseGet(() -> {
                    Cleanup added = addition(onFailure);
                    Window window =
                            added.add(memory.add(comm.windows().createFilled(call, bytes, fill)), Window::close);
                    held.add(added.add(window, held::remove));
                    return window;
                });
    }

    /** Likewise, memory of at least this size that the network can reach. */
    public Region regionFor(String call, long bytes, Cleanup onFailure) {
        return regions.stream()
                .filter(region -> region.bytes() >= bytes)
                .findFirst()
                .orElseGet(() -> {
                    Cleanup added = addition(onFailure);
                    Region region = comm.network(call).newRegion(call, bytes, added);
                    comm.network(call).sleepWith(memory, region, added);
                    regions.add(added.add(region, regions::remove));
                    return region;
                });
    }

    private Cleanup addition(Cleanup onFailure) {
        return onFailure.add(owner.add(new Cleanup(), Cleanup::close), Cleanup::close);
    }

    public Signals signals() {
        return requireNonNull(signals);
    }

    public long bytes() {
        return (signals == null ? 0 : SignalLayout.bytesFor(comm.size()))
                + segments.stream().mapToLong(Segment::bytes).sum();
    }

    public long regionBytes() {
        return regions.stream().mapToLong(Region::bytes).sum();
    }

    /** While none of its kernels runs. */
    public long epoch() {
        return signals == null ? 0 : signals.epoch();
    }

    /** What a rank that joins must have alike. */
    public String describeMemory() {
        return segments.stream().map(Segment::bytesOfRanks).toList() + " and "
                + Stream.concat(routingBuffers.stream(), markedBuffers.stream())
                        .map(Window::bytes)
                        .toList();
    }

    PendingSend pending() {
        return pending;
    }

    public void checkFree(String call, long capture) {
        if (abandoned != null) {
            throw Trace.error(new IllegalStateException("rank " + comm.rank() + ": " + call + " cannot use lane "
                    + index + ", where a handle was closed with a " + abandoned + " pending; create a new group"));
        }
        SplitCall send = pending.blocking(capture);
        if (send != null) {
            throw Trace.error(new IllegalStateException(
                    "rank " + comm.rank() + ": " + call + " needs lane " + index + ", where a " + send.operation
                            + " is pending; call complete first, or use a handle on another lane"));
        }
    }

    /** With masking: forgets any operation that was cut short. */
    public void restartAt(long epoch) {
        if (signals != null) {
            signals.restartAt(epoch, comm.topology());
        }
        segments.forEach(Segment::writeTable);
        pending.forget();
        abandoned = null;
    }

    /** If its send is pending, this rank never awaits its peers, and so cannot know when their halves are free. */
    void onClose(EpHandle handle) {
        SplitCall send = pending.blocking(BackendStream.NO_CAPTURE);
        if (send != null && send.handle == handle) {
            abandoned = send.operation;
        }
    }
}
