package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Contribution;
import dev.shunt.comm.internal.bootstrap.GatherCoordinator;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Sizes;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Rank 0's end of the star. Its reply is each rank's message in turn, after its length. The channels are read in the
 * background too, so ranks that give up are answered even while rank 0 is the one that is late.
 */
public final class BootstrapRoot extends SocketBootstrap {
    private final List<ControlChannel> members;
    private final GatherCoordinator coordinator;
    private @Nullable String ownRefusal;

    private BootstrapRoot(List<ControlChannel> members) {
        super(0, members.size() + 1, members);
        this.members = members;
        coordinator = new GatherCoordinator(members.size() + 1, this::refuse);
    }

    /** Waits for all the other ranks. */
    public static Bootstrap at(Acceptor acceptor, RendezvousId rendezvous) {
        List<FramedSocket> links;
        try {
            links = acceptor.admit(
                    rendezvous, IntStream.range(1, rendezvous.size()).boxed().toList());
        } catch (ShuntException e) {
            throw new ShuntException("rank 0: " + e.getMessage(), e);
        }
        BootstrapRoot root = over(links);
        root.sendToAll(ControlFrame.of(ControlFrame.WELCOME, new byte[0]));
        return root;
    }

    /** The links are in the order of their ranks. */
    static BootstrapRoot over(List<FramedSocket> links) {
        return new BootstrapRoot(IntStream.range(0, links.size())
                .mapToObj(index -> new ControlChannel(index + 1, links.size() + 1, links.get(index)))
                .toList());
    }

    @Override
    Answer exchange(Contribution own, Duration timeout) {
        contribute(own);
        long startNs = System.nanoTime();
        Answer answer = poll(this::decide);
        while (answer == null) {
            boolean patient = pause(startNs, timeout);
            answer = poll(() -> patient ? decide() : decideOrGiveUp(own.call(), timeout));
        }
        if (answer.refusal() == null) {
            awaitSent(own.call(), timeout);
        }
        return answer;
    }

    @Override
    boolean accept(int peer, ControlFrame frame) {
        if (frame.kind() == ControlFrame.GIVING_UP) {
            String[] callAndTimeout = frame.text().split("\n", 2);
            if (callAndTimeout.length == 2) {
                coordinator.giveUp(peer, missing -> missed(missing, callAndTimeout[0], callAndTimeout[1]));
            }
            return callAndTimeout.length == 2;
        }
        Contribution contribution = coordinator.isWaiting(peer) ? null : frame.takeContribution();
        if (contribution != null) {
            coordinator.contribute(peer, contribution);
        }
        return contribution != null;
    }

    private synchronized void contribute(Contribution own) {
        ownRefusal = null;
        coordinator.contribute(0, own);
    }

    private void refuse(String reason, int rank) {
        if (rank == 0) {
            ownRefusal = reason;
        } else {
            members.get(rank - 1).send(ControlFrame.ofText(ControlFrame.REFUSAL, reason));
        }
    }

    private @Nullable Answer decideOrGiveUp(String call, Duration timeout) {
        Answer answer = decide();
        if (answer == null) {
            coordinator.giveUp(0, missing -> missed(missing, call, Deadline.describe(timeout)));
        }
        return answer == null ? decide() : answer;
    }

    private @Nullable Answer decide() {
        List<byte[]> messages = coordinator.complete();
        if (messages == null) {
            return ownRefusal == null ? null : Answer.refusing(ownRefusal);
        }
        long bytes = messages.stream()
                .mapToLong(each -> Integer.BYTES + (long) each.length)
                .sum();
        if (bytes > FramedSocket.MAX_FRAME_BYTES) {
            throw new ShuntException(
                    "the ranks' messages are " + Sizes.describe(bytes) + " in all, but the limit is 1 GiB");
        }
        ByteBuffer reply = ByteBuffer.allocate((int) bytes);
        messages.forEach(each -> reply.putInt(each.length).put(each));
        sendToAll(new ControlFrame(ControlFrame.MESSAGE, reply.flip()));
        return new Answer(messages, null);
    }

    private void awaitSent(String call, Duration timeout) {
        long startNs = System.nanoTime();
        for (ControlChannel member : members) {
            while (!flush(member)) {
                if (!pause(startNs, timeout)) {
                    throw new ShuntException("rank " + member.peer() + " stopped reading in the middle of " + call);
                }
            }
        }
    }
}
