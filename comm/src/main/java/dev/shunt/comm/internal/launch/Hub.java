package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Sizes;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** Rank 0's end of the star. Its reply is each rank's message in turn, after its length. */
public final class Hub extends StarEnd {
    private final List<Line> members;

    private Hub(List<Line> members, Duration timeout) {
        super(0, members.size() + 1, members, timeout);
        this.members = members;
    }

    /** Waits for all the other ranks. */
    public static Bootstrap at(Reception reception, Invitation invitation) {
        List<Link> links;
        try {
            links = reception.admit(
                    invitation, IntStream.range(1, invitation.size()).boxed().toList());
        } catch (ShuntException e) {
            throw new ShuntException("rank 0: " + e.getMessage(), e);
        }
        Hub hub = over(links, invitation.timeout());
        hub.sendToAll(Frame.of(Frame.WELCOME, new byte[0]));
        return hub;
    }

    /** The links are in the order of their ranks. */
    static Hub over(List<Link> links, Duration timeout) {
        return new Hub(
                IntStream.range(0, links.size())
                        .mapToObj(index -> new Line(index + 1, links.size() + 1, links.get(index)))
                        .toList(),
                timeout);
    }

    @Override
    List<byte[]> exchange(String purpose, byte[] message) {
        Map<Integer, byte[]> messages = new TreeMap<>(Map.of(0, message));
        long startNs = System.nanoTime();
        while (messages.size() < size()) {
            boolean patient = true;
            for (Line member : members) {
                patient &= collect(member, messages);
            }
            int missing = IntStream.range(0, size())
                    .filter(rank -> !messages.containsKey(rank))
                    .findFirst()
                    .orElse(0);
            if (missing != 0 && !(patient && pause(startNs))) {
                throw new ShuntException(missed(missing, purpose));
            }
            if (!patient) {
                throw new ShuntException(missed(0, purpose));
            }
        }
        long bytes = messages.values().stream()
                .mapToLong(each -> Integer.BYTES + (long) each.length)
                .sum();
        if (bytes > Link.MAX_FRAME_BYTES) {
            throw new ShuntException(
                    "the ranks' messages are " + Sizes.describe(bytes) + " in all, but the limit is 1 GiB");
        }
        ByteBuffer reply = ByteBuffer.allocate((int) bytes);
        messages.values().forEach(each -> reply.putInt(each.length).put(each));
        broadcast(new Frame(Frame.MESSAGE, reply.flip()), purpose);
        return List.copyOf(messages.values());
    }

    /** False if the rank has run out of patience. */
    private boolean collect(Line member, Map<Integer, byte[]> messages) {
        Frame frame = poll(member);
        if (frame == null || frame.kind() == Frame.GIVING_UP) {
            return frame == null;
        }
        if (frame.kind() != Frame.MESSAGE
                || messages.put(member.peer(), frame.take(frame.body().remaining())) != null) {
            throw outOfTurn(member.peer());
        }
        return true;
    }

    private void broadcast(Frame frame, String purpose) {
        sendToAll(frame);
        long startNs = System.nanoTime();
        for (Line member : members) {
            while (!flush(member)) {
                if (!pause(startNs)) {
                    throw new ShuntException("rank " + member.peer() + " stopped reading in the middle of " + purpose);
                }
            }
        }
    }
}
