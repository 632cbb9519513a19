package dev.shunt.comm.internal.rendezvous;

import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.APPLYING;
import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.COORDINATOR;
import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.FOLLOWER;
import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.PROBE;
import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.bootstrap.Contribution;
import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.comm.internal.system.Deadline;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Who is in an elastic job, and its all-gathers, which have the same outcome on every member that survives them. Its
 * caller provides the lock.
 *
 * <p>The longest-standing member is the <em>coordinator</em>. It decides each all-gather once all members have
 * contributed, and expels those that fall silent. When it is lost, the next takes over. That one hears every member's
 * last decision before it makes one, so a decision that reached any survivor reaches all.
 */
final class Membership {
    static final long HEARTBEAT_NS = 250_000_000;

    private final RendezvousId job;
    private final MemberLinks links;
    private final Consumer<FailureNotice> news;
    private final Member self;
    // By seniority, with when each was last heard from.
    private final Map<Member, Long> members = new LinkedHashMap<>();
    private final Set<Member> lost = new HashSet<>();
    private Decision last = Decision.NONE;
    private @Nullable Contribution own;
    private @Nullable String refusal;
    private @Nullable String exclusion;
    // A clock that stands while this process is paused, so that it does not then blame the others.
    private long awakeNs;
    private long gatherStartNs = -1;
    private long expulsionNs = Long.MAX_VALUE;

    Membership(RendezvousId job, Member self, MemberLinks links, Consumer<FailureNotice> news) {
        this.job = job;
        this.self = self;
        this.links = links;
        this.news = news;
    }

    Member self() {
        return self;
    }

    /** As far as this process knows; empty unless it is one of them. */
    Set<Member> members() {
        return members.keySet();
    }

    Decision last() {
        return last;
    }

    /** Why this stay has ended, if it has. */
    @Nullable
    String exclusion() {
        return exclusion;
    }

    /** Why the last contribution has had no effect, if it has not. */
    @Nullable
    String refusal() {
        return refusal;
    }

    boolean coordinates() {
        return isCoordinator(self);
    }

    void contribute(Contribution part) {
        own = part;
        refusal = null;
        links.with(COORDINATOR).forEach(this::sendOwnPart);
    }

    void announce(FailureNotice notice) {
        ControlFrame frame = ControlFrame.of(ControlFrame.NOTICE, notice.toBytes());
        links.with(coordinates() ? FOLLOWER : COORDINATOR).forEach(link -> link.send(frame));
    }

    void leave(String reason) {
        exclusion = exclusion == null ? reason : exclusion;
        members.clear();
        links.dropAll();
    }

    void take(MemberLink link, byte kind, DataInputStream in) throws IOException {
        if (link.role == FOLLOWER || link.role == COORDINATOR) {
            members.replace(link.peer, awakeNs);
        }
        switch (kind) {
            case ControlFrame.FOLLOWING -> follow(link, Member.read(in, job.size()), Decision.read(in, job.size()));
            case ControlFrame.MESSAGE -> link.part = in.readLong() == last.number() + 1 ? Decision.readPart(in) : null;
            case ControlFrame.DECISION -> adopt(Decision.read(in, job.size()));
            case ControlFrame.LOST -> lose(Member.read(in, job.size()), in.readUTF());
            case ControlFrame.EXPELLED -> leave(in.readUTF());
            case ControlFrame.REFUSAL -> refuseOwn(in.readUTF());
            case ControlFrame.NOTICE ->
                passOn(link, FailureNotice.parse(ByteBuffer.wrap(in.readAllBytes()), job.size()));
            case ControlFrame.HEARTBEAT -> {}
            default -> throw new IOException("it sent a frame that is garbled; is every rank elastic?");
        }
    }

    void ended(MemberLink link, IOException cause) {
        Member peer = link.peer;
        if (peer != null && (link.role == COORDINATOR || coordinates())) {
            lose(peer, ControlChannel.died(peer.rank(), cause));
        }
    }

    /** Lets time pass, and as the coordinator decides what can be decided. */
    void advance(long elapsedNs) {
        long before = awakeNs;
        awakeNs += Math.min(elapsedNs, Math.min(HEARTBEAT_NS, job.timeout().toNanos() / 8));
        long period = Math.min(HEARTBEAT_NS, job.timeout().toNanos() / 4);
        if (awakeNs / period != before / period) {
            beat();
        }
        if (coordinates()) {
            decide();
        }
    }

    /** Takes the decision that follows the last, or any that begins this stay. */
    void adopt(Decision decision) {
        boolean follows = last.equals(Decision.NONE) || decision.number() == last.number() + 1;
        if (!follows || !decision.members().contains(self) || exclusion != null) {
            return;
        }
        last = decision;
        own = null;
        gatherStartNs = -1;
        links.with(FOLLOWER).forEach(link -> link.part = null);
        decision.members().stream()
                .filter(member -> !lost.contains(member))
                .forEach(member -> members.putIfAbsent(member, awakeNs));
        if (coordinates()) {
            links.with(FOLLOWER).forEach(link -> link.send(ControlFrame.DECISION, decision::writeTo));
        }
        List.copyOf(members()).stream()
                .filter(member -> !decision.members().contains(member))
                .forEach(member -> lose(member, "rank " + member.rank() + " has died"));
        lost.retainAll(decision.members());
    }

    private void follow(MemberLink link, Member peer, Decision theirs) {
        if (!members.isEmpty()) {
            adopt(theirs);
        }
        if (!members.containsKey(peer)) {
            if (!members.isEmpty()) {
                link.send(ControlFrame.EXPELLED, out -> out.writeUTF("the other ranks have gone on without it"));
            }
            links.drop(link);
            return;
        }
        links.to(peer).stream().filter(other -> other.role == PROBE).forEach(links::drop);
        link.role = FOLLOWER;
        link.peer = peer;
        members.put(peer, awakeNs);
        if (theirs.number() < last.number()) {
            link.send(ControlFrame.DECISION, last::writeTo);
        }
        if (coordinates()) {
            lost.forEach(member -> tellLost(link, member, "rank " + member.rank() + " has died"));
        }
    }

    private void passOn(MemberLink from, FailureNotice notice) {
        news.accept(notice);
        ControlFrame frame = ControlFrame.of(ControlFrame.NOTICE, notice.toBytes());
        links.with(FOLLOWER).stream()
                .filter(link -> from.role == FOLLOWER && link != from)
                .forEach(link -> link.send(frame));
    }

    private void lose(Member member, String cause) {
        boolean coordinated = isCoordinator(member);
        if (member.equals(self) || members.remove(member) == null) {
            return;
        }
        lost.add(member);
        news.accept(FailureNotice.of(FailureNotice.Kind.DIED, member.rank(), cause));
        links.to(member).forEach(links::drop);
        if (coordinated) {
            members.replaceAll((other, heardNs) -> awakeNs);
            gatherStartNs = -1;
        }
        if (coordinates()) {
            links.with(FOLLOWER).forEach(link -> tellLost(link, member, cause));
        } else if (coordinated) {
            MemberLink link = dial(COORDINATOR, members().iterator().next());
            link.send(ControlFrame.FOLLOWING, out -> {
                self.writeTo(out);
                last.writeTo(out);
            });
            sendOwnPart(link);
        }
    }

    private void expel(Member member, String cause) {
        links.to(member).forEach(link -> link.send(ControlFrame.EXPELLED, out -> out.writeUTF(cause)));
        if (member.equals(self)) {
            leave(cause);
        } else {
            lose(member, cause);
        }
    }

    private void beat() {
        for (MemberLink.Role role : List.of(FOLLOWER, COORDINATOR)) {
            links.with(role).forEach(link -> link.send(ControlFrame.HEARTBEAT, out -> {}));
        }
        for (Member member : List.copyOf(members())) {
            if (member.equals(self) || !(coordinates() || isCoordinator(member))) {
                continue;
            }
            if (awakeNs - members.getOrDefault(member, awakeNs) > job.timeout().toNanos()) {
                expel(member, "rank " + member.rank() + " was silent for " + Deadline.describe(job.timeout()));
            } else if (links.to(member).isEmpty()) {
                dial(PROBE, member); // it has yet to follow, and may have died with the last coordinator
            }
        }
    }

    private void decide() {
        Map<Member, Contribution> parts = new LinkedHashMap<>();
        Map<Member, Contribution> given = partsOf(FOLLOWER);
        if (own != null) {
            given.put(self, own);
        }
        members().stream().filter(given::containsKey).forEach(member -> parts.put(member, given.get(member)));
        if (parts.size() < members.size()) {
            awaitTheRest(parts);
            return;
        }
        if (parts.values().stream().allMatch(ElasticBootstrap::admits)) {
            for (MemberLink link : links.with(APPLYING)) {
                Member applicant = requireNonNull(link.peer);
                if (parts.keySet().stream().noneMatch(member -> member.rank() == applicant.rank())) {
                    parts.put(applicant, requireNonNull(link.part));
                    link.role = FOLLOWER;
                }
            }
        }
        adopt(new Decision(last.number() + 1, parts));
    }

    // Two deadlines, since a rank may spend one on masking another.
    private void awaitTheRest(Map<Member, Contribution> parts) {
        if (gatherStartNs < 0) {
            expulsionNs = Long.MAX_VALUE;
        }
        gatherStartNs = parts.isEmpty() ? -1 : gatherStartNs < 0 ? awakeNs : gatherStartNs;
        parts.values().forEach(part -> part.patience()
                .ifPresent(own -> expulsionNs = Math.min(expulsionNs, awakeNs + own.toNanos())));
        boolean insisted = expulsionNs != Long.MAX_VALUE;
        if (gatherStartNs < 0
                || awakeNs
                        < (insisted
                                ? expulsionNs
                                : gatherStartNs + 2 * job.timeout().toNanos())) {
            return;
        }
        Duration patience = insisted
                ? Duration.ofMillis((expulsionNs - gatherStartNs) / 1_000_000)
                : job.timeout().multipliedBy(2);
        String call = parts.values().iterator().next().call();
        Function<Member, String> missed =
                member -> SocketBootstrap.missed(member.rank(), call, Deadline.describe(patience));
        List<Member> late =
                members().stream().filter(member -> !parts.containsKey(member)).toList();
        if (insisted || late.size() <= parts.size()) {
            late.forEach(member -> expel(member, missed.apply(member)));
            return;
        }
        // A few that wait never expel the many that are still serving.
        String reason = missed.apply(late.get(0));
        refuseOwn(reason);
        for (MemberLink link : links.with(FOLLOWER)) {
            if (link.part != null) {
                link.part = null;
                link.send(ControlFrame.REFUSAL, out -> out.writeUTF(reason));
            }
        }
    }

    private void refuseOwn(String reason) {
        refusal = own == null ? null : reason;
        own = null;
    }

    private Map<Member, Contribution> partsOf(MemberLink.Role role) {
        Map<Member, Contribution> parts = new HashMap<>();
        links.with(role).stream().filter(link -> link.part != null).forEach(link -> parts.put(link.peer, link.part));
        return parts;
    }

    private void sendOwnPart(MemberLink link) {
        Contribution part = own;
        if (part != null) {
            link.send(ControlFrame.MESSAGE, out -> {
                out.writeLong(last.number() + 1);
                Decision.write(part, out);
            });
        }
    }

    private static void tellLost(MemberLink link, Member member, String cause) {
        link.send(ControlFrame.LOST, out -> {
            member.writeTo(out);
            out.writeUTF(cause);
        });
    }

    private MemberLink dial(MemberLink.Role role, Member member) {
        return links.add(MemberLink.dial(role, member, job.at(member.address()), self.rank()));
    }

    private boolean isCoordinator(Member member) {
        return !members.isEmpty() && members().iterator().next().equals(member);
    }
}
