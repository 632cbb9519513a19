package dev.shunt.cli.launch;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Runs ranks as threads, spread over some devices. */
public record ThreadLauncher(List<Device> devices, Communicator.Builder builder) implements RankLauncher {
    public ThreadLauncher(List<Device> devices) {
        this(devices, Communicator.builder());
    }

    @Override
    public boolean isCuda() {
        return devices.get(0).isCuda();
    }

    @Override
    public int ranks(Optional<Integer> asked, int otherwise) {
        return asked.orElse(devices.size() > 1 ? devices.size() : otherwise);
    }

    @Override
    public int ranksHere(int ranks) {
        return ranks;
    }

    @Override
    public int mostRanks() {
        return Topology.MAX_RANKS;
    }

    @Override
    public boolean speaks() {
        return true;
    }

    @Override
    public void close() {}

    @Override
    public long concurrentStreams() {
        return devices.stream()
                .mapToLong(device -> Backend.of(device).concurrentStreams())
                .sum();
    }

    @Override
    public long freeBytesPerRank(int ranks) {
        long least = devices.stream()
                .mapToLong(device -> Backend.of(device).freeBytes())
                .min()
                .orElseThrow();
        return least / Sizes.ceilDiv(ranks, devices.size());
    }

    /** The first failure aborts the other ranks, and is thrown once they have ended. */
    @Override
    public void run(int ranks, Consumer<Communicator> body) {
        List<Communicator> communicators = builder.local(ranks, devices.toArray(Device[]::new));
        AtomicReference<@Nullable Throwable> failure = new AtomicReference<>();
        Consumer<Throwable> fail = problem -> {
            failure.compareAndSet(null, problem);
            communicators.forEach(Communicator::abort);
        };
        List<Thread> threads = new ArrayList<>();
        for (Communicator communicator : communicators) {
            Thread thread = new Thread(() -> runRank(communicator, body, fail), "rank-" + communicator.rank());
            thread.setDaemon(true);
            thread.setUncaughtExceptionHandler((unused, problem) -> fail.accept(problem));
            thread.start();
            threads.add(thread);
        }
        try {
            for (Thread thread : threads) {
                thread.join();
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            fail.accept(new ShuntException("interrupted while the ranks were running", e));
        }
        rethrow(failure.get());
    }

    private static void runRank(Communicator communicator, Consumer<Communicator> body, Consumer<Throwable> fail) {
        try (communicator) {
            try {
                body.accept(communicator);
            } catch (RuntimeException | Error e) {
                fail.accept(e); // before closing, which gives the other ranks a failure of their own
            }
        }
    }

    private static void rethrow(@Nullable Throwable failure) {
        if (failure instanceof Error error) {
            throw error;
        }
        if (failure != null) {
            throw (RuntimeException) failure;
        }
    }
}
