package dev.shunt.test;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.device.internal.host.HostMemory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/**
 * Lets one host rank run at a time, and switches between them at random wherever they meet. Ranks get very uneven
 * speeds, since most faults of a protocol need one rank to lag far behind. The proxies run freely, but a rank counts as
 * able to go on once its signal has been raised, so a seed gives the same order every time.
 */
final class Scheduler {
    private static final int SWITCH_ONE_IN = 6;
    private static final int NEW_SPEEDS_ONE_IN = 40;
    private static final int NOBODY = -1;

    private final SplittableRandom random;
    private final IntPredicate forgedSignals;
    private final Player[] players;
    private final Map<Word, Long> raised = new HashMap<>();
    private final List<Integer> order = new ArrayList<>();
    private int running = NOBODY;
    private int joined;
    private boolean abandoned;

    private record Word(int window, int signal, int from, int to) {}

    /** A wait for one of {@code forgedSignals} passes at once, as if the protocol had left it out. */
    Scheduler(int ranks, long seed, IntPredicate forgedSignals) {
        random = new SplittableRandom(seed);
        this.forgedSignals = forgedSignals;
        players = IntStream.range(0, ranks).mapToObj(Player::new).toArray(Player[]::new);
    }

    /** Before anything is made on the communicator. */
    void attach(Communicator communicator) {
        CommunicatorImpl.of(communicator).setSchedulingHook(players[communicator.rank()]);
    }

    /** Every rank calls it once, with work that makes no collective call. */
    void play(int rank, Runnable work) {
        boolean finished = false;
        try {
            players[rank].join();
            work.run();
            finished = true;
        } finally {
            players[rank].leave(finished);
        }
    }

    /** Which rank ran after each switch. */
    synchronized List<Integer> order() {
        return List.copyOf(order);
    }

    private void choose() {
        List<Player> able = Arrays.stream(players).filter(Player::canRun).toList();
        List<Player> busy = able.stream().filter(player -> !player.idle).toList();
        if (order.isEmpty() || random.nextInt(NEW_SPEEDS_ONE_IN) == 0) {
            Arrays.stream(players).forEach(player -> player.speed = 1 << (4 * random.nextInt(4)));
        }
        running = NOBODY;
        int total = 0;
        for (Player player : busy.isEmpty() ? able : busy) {
            total += player.speed;
            running = random.nextInt(total) < player.speed ? player.rank : running;
        }
        order.add(running);
        abandoned |= running == NOBODY;
        notifyAll();
    }

    private final class Player implements SchedulingHook {
        final int rank;
        int speed;
        boolean idle;
        private boolean playing;
        private Word awaited;
        private long awaitedValue;

        Player(int rank) {
            this.rank = rank;
        }

        boolean canRun() {
            return playing && (awaited == null || raised.getOrDefault(awaited, 0L) >= awaitedValue);
        }

        void join() {
            synchronized (Scheduler.this) {
                playing = true;
                if (++joined == players.length) {
                    choose();
                }
                awaitTurn();
            }
        }

        void leave(boolean finished) {
            synchronized (Scheduler.this) {
                playing = false;
                abandoned |= !finished;
                choose();
            }
        }

        @Override
        public void raising(int window, int signal, int peer, long value) {
            working();
            synchronized (Scheduler.this) {
                raised.put(new Word(window, signal, rank, peer), value);
                Arrays.stream(players).forEach(player -> player.idle = false);
            }
        }

        @Override
        public void announcing() {
            working();
            synchronized (Scheduler.this) {
                Arrays.stream(players).forEach(player -> player.idle = false);
            }
        }

        @Override
        public void awaiting(int window, int signal, int peer, long value, long address) {
            if (forgedSignals.test(signal)) {
                HostMemory.storeRelease(address, Math.max(value, HostMemory.loadAcquire(address)));
                return;
            }
            synchronized (Scheduler.this) {
                awaited = new Word(window, signal, peer, rank);
                awaitedValue = value;
                pass(!canRun());
                if (playing && running == NOBODY && !canRun()) {
                    throw new IllegalStateException("deadlock: rank " + rank + " waits for " + awaited);
                }
                awaited = null;
            }
        }

        @Override
        public void idling() {
            synchronized (Scheduler.this) {
                idle = true;
                pass(true);
            }
        }

        @Override
        public void working() {
            synchronized (Scheduler.this) {
                pass(false);
            }
        }

        private void pass(boolean must) {
            if (playing && !abandoned && (must || random.nextInt(SWITCH_ONE_IN) == 0)) {
                choose();
                awaitTurn();
            }
        }

        private void awaitTurn() {
            try {
                while (running != rank && !abandoned) {
                    Scheduler.this.wait();
                }
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
        }
    }
}
