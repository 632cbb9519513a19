package dev.shunt.comm.internal.net;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.stream.IntStream;

/**
 * Commands that a peer has no room for, set aside in order. With masking, a peer that has stopped must not hold up the
 * ring: the others would find this rank late, and mask it too.
 */
final class Backlog {
    private final Deque<Command> spare;
    private final Deque<Command> waiting;
    private final int[] waitingFor;
    private final boolean[] stuck;

    Backlog(int ranks, int capacity) {
        spare = new ArrayDeque<>(capacity);
        waiting = new ArrayDeque<>(capacity);
        waitingFor = new int[ranks];
        stuck = new boolean[ranks];
        IntStream.range(0, capacity).forEach(index -> spare.add(new Command()));
    }

    boolean isEmpty() {
        return waiting.isEmpty();
    }

    void clear() {
        spare.addAll(waiting);
        waiting.clear();
        Arrays.fill(waitingFor, 0);
    }

    /** Sends a command or sets the rest of it aside. False if there is room for neither. */
    boolean accept(Command command, Transport transport) {
        if (waitingFor[command.peer] == 0 && transport.send(command)) {
            return true;
        }
        Command kept = spare.poll();
        if (kept == null) {
            return false;
        }
        kept.copyFrom(command);
        waiting.add(kept);
        waitingFor[command.peer]++;
        return true;
    }

    /** Says whether any command was finished. */
    boolean retry(Transport transport) {
        int count = waiting.size();
        if (count > 0) {
            Arrays.fill(stuck, false);
        }
        for (int i = 0; i < count; i++) {
            Command command = waiting.remove();
            stuck[command.peer] = stuck[command.peer] || !transport.send(command);
            if (stuck[command.peer]) {
                waiting.add(command);
            } else {
                waitingFor[command.peer]--;
                spare.add(command);
            }
        }
        return waiting.size() < count;
    }
}
