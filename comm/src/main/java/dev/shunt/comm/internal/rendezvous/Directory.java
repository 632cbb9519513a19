package dev.shunt.comm.internal.rendezvous;

import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.APPLYING;
import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.ASKING;
import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.PROBE;
import static java.util.Objects.requireNonNull;

import java.io.DataInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * How a new process finds an elastic job: it asks at the rendezvous, and applies to the coordinator. Its caller
 * provides the lock.
 *
 * <p>Rank 0 holds the rendezvous. While it is dead, the coordinator does if it is on that machine. If not, it keeps
 * calling there, so that rank 0's replacement does not start a job of its own.
 */
final class Directory {
    private final RendezvousId job;
    private final Listeners listeners;
    private final MemberLinks links;
    private List<Member> members = List.of();
    private @Nullable String description;
    private @Nullable MemberLink call;
    private long lastCallNs = System.nanoTime();

    Directory(RendezvousId job, Listeners listeners, MemberLinks links) {
        this.job = job;
        this.listeners = listeners;
        this.links = links;
    }

    /** As they were last heard of, the coordinator first. */
    List<Member> members() {
        return members;
    }

    /** What a new process must know of the job to set itself up; null until that is known here. */
    @Nullable
    String description() {
        return description;
    }

    void describe(String text) {
        description = text;
    }

    /** False for a frame that is not about finding the job. */
    boolean take(MemberLink link, byte kind, DataInputStream in, Membership membership) throws IOException {
        if (kind == ControlFrame.JOB) {
            members = List.copyOf(Decision.read(in, job.size()).members());
            description = new String(in.readAllBytes(), StandardCharsets.UTF_8);
            links.drop(link);
        } else if (kind == ControlFrame.ASKING || kind == ControlFrame.APPLYING) {
            link.peer = Member.read(in, job.size());
            link.part = kind == ControlFrame.APPLYING ? Decision.readPart(in) : null;
            link.role = kind == ControlFrame.APPLYING && membership.coordinates() ? APPLYING : ASKING;
        } else {
            return false;
        }
        return true;
    }

    void serve(Membership membership) {
        if (!membership.members().isEmpty()) {
            members = List.copyOf(membership.members());
        }
        if (description == null) {
            return;
        }
        for (MemberLink link : links.with(ASKING)) {
            sendJob(link);
            link.role = MemberLink.Role.UNKNOWN;
            link.peer = null;
        }
        if (!membership.members().isEmpty() && System.nanoTime() - lastCallNs > Membership.HEARTBEAT_NS) {
            lastCallNs = System.nanoTime();
            keepRendezvous(membership);
        }
    }

    private void keepRendezvous(Membership membership) {
        int rank = membership.self().rank();
        boolean standsIn = membership.coordinates() && members.stream().noneMatch(member -> member.rank() == 0);
        if ((rank == 0 || standsIn) && !listeners.takeRendezvous() && standsIn && (call == null || call.isClosed())) {
            call = links.add(MemberLink.dial(PROBE, null, job, rank));
            sendJob(call);
        }
    }

    private void sendJob(MemberLink link) {
        link.send(ControlFrame.JOB, out -> {
            Decision.naming(0, members).writeTo(out);
            out.write(requireNonNull(description).getBytes(StandardCharsets.UTF_8));
        });
    }
}
