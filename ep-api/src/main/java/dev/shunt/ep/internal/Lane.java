package dev.shunt.ep.internal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.Window;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.StagingLayout;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** Two halves of staging, their epochs, and one operation in flight. Growing adds a segment: none is ever moved. */
public final class Lane {
    private final Team team;
    private final Watch watch;
    private final int index;
    private final Cleanup owner;
    private final List<Window> segments = new ArrayList<>();
    private final List<Region> mailboxes = new ArrayList<>();
    private @Nullable Signals signals;
    private @Nullable Operation pending;
    private boolean abandoned;

    Lane(Team team, Watch watch, int index, Cleanup owner) {
        this.team = team;
        this.watch = watch;
        this.index = index;
        this.owner = owner;
    }

    /** The budget that gives every lane room for such a handle. */
    public static long budgetFor(Geometry geometry) {
        long lane =
                Signals.bytesFor(geometry.ranks()) + StagingLayout.of(geometry).segmentBytes();
        return lane * geometry.config().lanes();
    }

    /** Part of a collective: allocates this lane's part of a budget. */
    void fix(String call, EpConfig config, long budget) {
        long bytes = budget / config.lanes() - Signals.bytesFor(team.size());
        if (bytes > 0) {
            grow(call, bytes);
        }
    }

    /** Part of a collective: a segment with room for the handle. */
    Window segmentFor(String call, Geometry geometry) {
        long needed = StagingLayout.of(geometry).segmentBytes();
        for (Window segment : segments) {
            if (segment.bytes() >= needed) {
                return segment;
            }
        }
        OptionalLong budget = geometry.config().stagingBudget();
        if (budget.isPresent()) {
            throw new IllegalArgumentException("rank " + team.rank() + ": this handle needs a stagingBudget of "
                    + budgetFor(geometry) + " bytes, but the group was created with " + budget.getAsLong()
                    + "; raise it, or use fewer lanes or tokens");
        }
        return grow(call, needed);
    }

    /** Part of a collective: mailboxes with room for the handle, if there are far peers. */
    @Nullable
    Region mailboxesFor(String call, Geometry geometry) {
        if (!team.topology().anyFar()) {
            return null;
        }
        long needed = StagingLayout.of(geometry).regionBytes(team.size());
        if (mailboxes.stream().noneMatch(region -> region.bytes() >= needed)) {
            mailboxes.add(team.network(call).newRegion(call, needed, owner));
        }
        return mailboxes.stream()
                .filter(region -> region.bytes() >= needed)
                .findFirst()
                .orElseThrow();
    }

    private Window grow(String call, long bytes) {
        if (signals == null) {
            signals = owner.add(new Signals(team, watch, call), Signals::close);
        }
        Window segment = owner.add(team.windows().createZeroed(call, bytes), Window::close);
        segments.add(segment);
        return segment;
    }

    Signals signals() {
        return requireNonNull(signals);
    }

    long bytes() {
        return (signals == null ? 0 : Signals.bytesFor(team.size()))
                + segments.stream().mapToLong(Window::bytes).sum();
    }

    long mailboxBytes() {
        return mailboxes.stream().mapToLong(Region::bytes).sum();
    }

    void checkFree(String call) {
        if (abandoned) {
            throw new IllegalStateException("rank " + team.rank() + ": " + call + " cannot use lane " + index
                    + ", where a handle was closed with a " + pending + " pending; create a new group");
        }
        if (pending != null) {
            throw new IllegalStateException("rank " + team.rank() + ": " + call + " needs lane " + index + ", where a "
                    + pending + " is pending; call complete first, or use a handle on another lane");
        }
    }

    void setPending(@Nullable Operation operation) {
        pending = operation;
    }

    /** This rank never awaited its peers in the pending operation, so it cannot know when their halves are free. */
    void abandon() {
        abandoned = true;
    }
}
