package dev.shunt.comm.internal.rendezvous;

import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.ASKING;
import static dev.shunt.comm.internal.rendezvous.MemberLink.Role.COORDINATOR;
import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Contribution;
import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.environment.Settings;
import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The all-gather of a job that outlives its processes. A rank with no process is <em>vacant</em>, and the lowest
 * member's message stands in for its own. A process that comes to a running job is alone in its all-gathers until it
 * has been admitted. The failure detector's thread serves the connections too, under this object's lock.
 */
public final class ElasticBootstrap implements Bootstrap, MemberLinks.Reader {
    public static final String ADMIT = "admit";

    private static final long RETRY_NS = 20_000_000;

    private final RendezvousId job;
    private final int rank;
    private final MemberLinks links = new MemberLinks();
    private final Listeners listeners;
    private final Directory directory;
    private final Deque<FailureNotice> news = new ArrayDeque<>();
    private final Map<Integer, String> departures = new HashMap<>();
    private Membership membership;
    // The members as of the last admission. Empty before this process's first.
    private Set<Member> settled = Set.of();
    private long lastPumpNs = System.nanoTime();
    private boolean ended;
    private volatile boolean aborted;
    private @Nullable IOException lastEnd;

    public ElasticBootstrap(RendezvousId job, int rank, Settings settings) {
        this.job = job;
        this.rank = rank;
        listeners = new Listeners(job, rank, settings);
        directory = new Directory(job, listeners, links);
        membership = new Membership(job, listeners.beginStay(), links, this::hear);
    }

    static boolean admits(Contribution part) {
        return part.opensCall() && part.call().equals(ADMIT);
    }

    /** Starts the job with the ranks below {@code startingRanks}; or if it is running, returns its description. */
    public Optional<String> meet(int startingRanks) {
        long startNs = System.nanoTime();
        // Ranks that came later may be running a job whose first ranks have all died.
        long quietNs = startingRanks < job.size() ? 4 * Membership.HEARTBEAT_NS : 0;
        MemberLink asked = null;
        for (long askedNs = startNs - RETRY_NS;
                ;
                pause("connect", startNs, job.timeout(), () -> whoIsMissing(startingRanks))) {
            synchronized (this) {
                pump();
                if (directory.description() != null || !membership.members().isEmpty()) {
                    settled = Set.copyOf(membership.last().members());
                    return Optional.ofNullable(directory.description());
                }
                if (lastEnd != null && lastEnd.getCause() instanceof ShuntException otherSecret) {
                    throw new ShuntException("rank " + rank + ": " + otherSecret.getMessage(), otherSecret);
                }
                boolean retries = (asked == null || asked.isClosed()) && System.nanoTime() - askedNs >= RETRY_NS;
                if (retries && !(rank == 0 && listeners.takeRendezvous())) {
                    askedNs = System.nanoTime();
                    asked = links.add(MemberLink.dial(COORDINATOR, null, job, rank));
                    asked.send(ControlFrame.ASKING, membership.self()::writeTo);
                } else if (listeners.holdsRendezvous() && System.nanoTime() - startNs >= quietNs) {
                    start(startingRanks);
                }
            }
        }
    }

    /** Lets new processes find the job. */
    public synchronized void describe(String description) {
        directory.describe(description);
    }

    @Override
    public List<byte[]> allGather(Contribution own, Duration timeout) {
        if (settled.isEmpty()) {
            checkNotStopped(own.call());
            return Collections.nCopies(job.size(), own.message());
        }
        Decision decision = gather(own);
        for (Member member : settled) {
            if (!decision.members().contains(member)) {
                throw refusal(own.call(), causeOf(member) + "; have the other ranks call admit");
            }
        }
        return messagesOf(decision);
    }

    /**
     * The first all-gather of an admission. It goes on without the members that have been lost, and with the processes
     * that are waiting, as this one does if it is no member.
     */
    public List<byte[]> regroup(byte[] message, Optional<Duration> patience) {
        Contribution own = new Contribution(ADMIT, true, message, patience);
        Decision decision = isMember() ? gather(own) : apply(own);
        synchronized (this) {
            decision.members().stream()
                    .filter(member ->
                            !settled.contains(member) && membership.members().contains(member))
                    .forEach(member -> departures.remove(member.rank()));
            settled = Set.copyOf(decision.members());
        }
        return messagesOf(decision);
    }

    /** The ranks as of the last {@link #regroup}. */
    public Set<Integer> settledRanks() {
        return settled.isEmpty()
                ? Set.of(rank)
                : settled.stream().map(Member::rank).collect(Collectors.toSet());
    }

    /** Whether one of those was missing from the last all-gather. Every member gets the same answer. */
    public synchronized boolean hasLostAny() {
        return !membership.last().members().containsAll(settled);
    }

    /** As far as this process knows now. */
    public synchronized boolean isPresent(int peer) {
        return membership.members().stream().anyMatch(member -> member.rank() == peer);
    }

    public boolean isMember() {
        return isPresent(rank);
    }

    /** The other ranks go on without this one, which may apply again. */
    public synchronized void leave(String reason) {
        membership.leave(reason);
        listeners.close();
    }

    private void start(int startingRanks) {
        Map<Integer, MemberLink> asking = new TreeMap<>();
        links.with(ASKING).stream()
                .filter(link -> requireNonNull(link.peer).rank() < startingRanks)
                .forEach(link -> asking.put(requireNonNull(link.peer).rank(), link));
        asking.remove(0);
        if (asking.size() == startingRanks - 1) {
            List<Member> members = new ArrayList<>(List.of(membership.self()));
            asking.values().forEach(link -> {
                link.role = MemberLink.Role.FOLLOWER;
                members.add(requireNonNull(link.peer));
            });
            membership.adopt(Decision.naming(0, members));
        }
    }

    private synchronized String whoIsMissing(int startingRanks) {
        if (!listeners.holdsRendezvous()) {
            return "rank 0 at " + job + " (" + (lastEnd == null ? "it did not answer" : lastEnd.getMessage())
                    + "); check that it is running, that it is elastic too, and SHUNT_RENDEZVOUS and SHUNT_TOKEN";
        }
        Set<Integer> missing = IntStream.range(1, startingRanks).boxed().collect(Collectors.toCollection(TreeSet::new));
        links.with(ASKING)
                .forEach(link -> missing.remove(requireNonNull(link.peer).rank()));
        return "ranks " + missing + " at " + job + "; check that they have started, and are elastic too";
    }

    private Decision gather(Contribution own) {
        while (true) {
            Decision decision = awaitDecision(own);
            // A rank that opens a call while others are inside one has been thrown out of that one.
            Optional<Member> opener = decision.members().stream()
                    .filter(member ->
                            requireNonNull(decision.parts().get(member)).opensCall())
                    .findFirst();
            if (opener.isPresent() && !own.opensCall()) {
                throw refusal(own.call(), "rank " + opener.get().rank() + " has left it with an error of its own");
            }
            if (decision.parts().values().stream().allMatch(part -> part.opensCall() == own.opensCall())) {
                return decision;
            }
        }
    }

    // It needs no deadline of its own: a coordinator that neither decides nor refuses falls silent, and is replaced.
    private Decision awaitDecision(Contribution own) {
        long number;
        synchronized (this) {
            number = membership.last().number() + 1;
            membership.contribute(own);
        }
        for (long startNs = System.nanoTime(); ; Deadline.idle(startNs, 0)) {
            checkNotStopped(own.call());
            synchronized (this) {
                pump();
                if (membership.last().number() == number) {
                    return membership.last();
                } else if (membership.exclusion() != null) {
                    throw refusal(own.call(), membership.exclusion() + "; call admit to join again");
                } else if (membership.refusal() != null) {
                    throw refusal(own.call(), membership.refusal());
                }
            }
        }
    }

    private Decision apply(Contribution own) {
        long startNs = System.nanoTime();
        Set<Member> gone = new HashSet<>();
        while (true) {
            MemberLink link = applyTo(own, gone);
            while (true) {
                synchronized (this) {
                    pump();
                    if (!membership.last().equals(Decision.NONE)) {
                        return membership.last();
                    } else if (link.isClosed()) {
                        break;
                    }
                }
                pause(ADMIT, startNs, job.timeout().multipliedBy(2), () -> {
                    leave("it was not admitted");
                    return "the other ranks; have them call admit, and check that no other process is rank " + rank;
                });
            }
            if (link.wasNeverOpen()) {
                gone.add(requireNonNull(link.peer));
            }
            LockSupport.parkNanos(RETRY_NS);
        }
    }

    private synchronized MemberLink applyTo(Contribution own, Set<Member> gone) {
        Member target = directory.members().stream()
                .filter(member -> !gone.contains(member) && !member.equals(membership.self()))
                .findFirst()
                .orElseThrow(() -> refusal(ADMIT, "the job has ended: none of its ranks is listening"));
        membership = new Membership(job, listeners.beginStay(), links, this::hear);
        MemberLink link = links.add(MemberLink.dial(COORDINATOR, target, job.at(target.address()), rank));
        link.send(ControlFrame.APPLYING, out -> {
            membership.self().writeTo(out);
            Decision.write(own, out);
        });
        return link;
    }

    private void pump() {
        if (ended) {
            return;
        }
        listeners.accept(socket ->
                links.add(new MemberLink(MemberLink.Role.UNKNOWN, CompletableFuture.completedFuture(socket))));
        links.read(this);
        long nowNs = System.nanoTime();
        membership.advance(nowNs - lastPumpNs);
        lastPumpNs = nowNs;
        if (membership.exclusion() != null) {
            listeners.close();
        }
        directory.serve(membership);
    }

    @Override
    public void take(MemberLink link, ControlFrame frame) throws IOException {
        DataInputStream in = new DataInputStream(
                new ByteArrayInputStream(frame.take(frame.body().remaining())));
        if (frame.kind() == ControlFrame.ERROR) {
            throw new IOException(new String(in.readAllBytes(), StandardCharsets.UTF_8));
        }
        if (!directory.take(link, frame.kind(), in, membership)) {
            membership.take(link, frame.kind(), in);
        }
        if (link.role == COORDINATOR
                && link.peer == null
                && !membership.members().isEmpty()) {
            link.peer = membership.members().iterator().next();
        }
    }

    @Override
    public void ended(MemberLink link, IOException cause) {
        lastEnd = cause;
        membership.ended(link, cause);
    }

    // The first word on a rank stands: its connection ends after its goodbye too.
    private void hear(FailureNotice notice) {
        if (!notice.isDeparture() || departures.putIfAbsent(notice.rank(), notice.cause()) == null) {
            news.add(notice);
        }
    }

    private synchronized String causeOf(Member member) {
        return departures.getOrDefault(member.rank(), "rank " + member.rank() + " has died");
    }

    private List<byte[]> messagesOf(Decision decision) {
        TreeMap<Integer, byte[]> byRank = new TreeMap<>();
        decision.parts().forEach((member, part) -> byRank.put(member.rank(), part.message()));
        return IntStream.range(0, job.size())
                .mapToObj(peer -> byRank.getOrDefault(peer, byRank.firstEntry().getValue()))
                .toList();
    }

    private void pause(String call, long startNs, Duration patience, Supplier<String> awaited) {
        checkNotStopped(call);
        if (!Deadline.pause(startNs, patience.toNanos())) {
            throw new ShuntException(
                    "rank " + rank + ": " + call + " waited " + Deadline.describe(patience) + " for " + awaited.get());
        }
    }

    private void checkNotStopped(String call) {
        if (aborted || Thread.currentThread().isInterrupted()) {
            String reason = "rank " + rank + " was " + (aborted ? "aborted" : "interrupted");
            announce(FailureNotice.of(FailureNotice.Kind.QUIT, rank, reason));
            throw refusal(call, reason);
        }
    }

    private ShuntException refusal(String call, String reason) {
        return new ShuntException("rank " + rank + ": " + call + " cannot finish, because " + reason);
    }

    @Override
    public synchronized void announce(FailureNotice notice) {
        membership.announce(notice);
        if (notice.isDeparture()) {
            leave(notice.cause());
        }
    }

    @Override
    public synchronized @Nullable FailureNotice nextNotice() {
        if (news.isEmpty()) {
            pump();
        }
        return news.poll();
    }

    @Override
    public int rank() {
        return rank;
    }

    @Override
    public int size() {
        return job.size();
    }

    @Override
    public void abort() {
        aborted = true;
    }

    @Override
    public synchronized void close() {
        ended = true;
        leave("it has closed its communicator");
    }
}
