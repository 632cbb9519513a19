package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Sizes;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** Rank 0's end of the star. Its reply is each rank's message in turn, after its length. */
public final class Hub extends StarEnd {
    private final List<Link> members;

    private Hub(List<Link> members, Duration timeout) {
        super(0, members.size() + 1, members, timeout);
        this.members = members;
    }

    /** Waits for all the other ranks. */
    public static Bootstrap at(Reception reception, Invitation invitation) {
        List<Link> members;
        try {
            members = reception.admit(
                    invitation, IntStream.range(1, invitation.size()).boxed().toList());
        } catch (ShuntException e) {
            throw new ShuntException("rank 0: " + e.getMessage(), e);
        }
        Hub hub = new Hub(members, invitation.timeout());
        try {
            hub.broadcast(Frame.of(Frame.WELCOME, new byte[0]), "connect");
            return hub;
        } catch (ShuntException e) {
            members.forEach(member -> member.closeWith(String.valueOf(e.getMessage())));
            throw new ShuntException("rank 0: connect cannot finish, because " + e.getMessage(), e);
        }
    }

    @Override
    List<byte[]> exchange(String purpose, byte[] message) {
        Map<Integer, byte[]> messages = new TreeMap<>(Map.of(0, message));
        long startNs = System.nanoTime();
        while (messages.size() < size()) {
            boolean patient = true;
            for (int rank = 1; rank < size(); rank++) {
                patient &= collect(rank, messages);
            }
            int missing = IntStream.range(0, size())
                    .filter(rank -> !messages.containsKey(rank))
                    .findFirst()
                    .orElse(0);
            if (!patient || (missing != 0 && !pause(startNs))) {
                throw new ShuntException(missed(missing, purpose));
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
    private boolean collect(int rank, Map<Integer, byte[]> messages) {
        try {
            Frame frame = members.get(rank - 1).poll();
            if (frame == null || frame.kind() == Frame.GIVING_UP) {
                return frame == null;
            }
            if (frame.kind() == Frame.ERROR) {
                throw new ShuntException(frame.text());
            }
            if (frame.kind() != Frame.MESSAGE
                    || messages.put(rank, frame.take(frame.body().remaining())) != null) {
                throw new IOException("it sent a frame out of turn");
            }
            return true;
        } catch (IOException e) {
            throw lost(rank, e);
        }
    }

    private void broadcast(Frame frame, String purpose) {
        long startNs = System.nanoTime();
        for (int rank = 1; rank < size(); rank++) {
            try {
                Link member = members.get(rank - 1);
                member.send(frame);
                while (!member.flush()) {
                    if (!pause(startNs)) {
                        throw new ShuntException("rank " + rank + " stopped reading in the middle of " + purpose);
                    }
                }
            } catch (IOException e) {
                throw lost(rank, e);
            }
        }
    }
}
