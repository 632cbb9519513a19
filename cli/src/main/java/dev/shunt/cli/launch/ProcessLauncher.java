package dev.shunt.cli.launch;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Connector;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Optional;
import java.util.function.Consumer;

/** Runs ranks as the processes of a launcher's job. A run that needs fewer takes the first ones. */
public final class ProcessLauncher implements RankLauncher {
    // A rank that sits a run out waits for all of it. A death is still noticed at once, by its connection.
    private static final int DEADLINES_A_RUN = 20;

    private final CommunicatorImpl world;
    private final Duration timeout;

    public ProcessLauncher(Communicator job) {
        try (job) {
            timeout = CommunicatorImpl.of(job).timeout();
            world = Connector.split(CommunicatorImpl.of(job), 0, 0, timeout.multipliedBy(DEADLINES_A_RUN));
        }
    }

    @Override
    public boolean isCuda() {
        return world.device().isCuda();
    }

    @Override
    public int ranks(Optional<Integer> asked, int otherwise) {
        if (asked.orElse(world.size()) != world.size()) {
            throw new IllegalArgumentException(
                    "this run is for " + asked.orElseThrow() + " ranks, but the launcher started " + world.size()
                            + " processes, each of which is one; start as many, or leave out --ranks");
        }
        return world.size();
    }

    @Override
    public int ranksHere(int ranks) {
        return 1;
    }

    @Override
    public int mostRanks() {
        return world.size();
    }

    @Override
    public long concurrentStreams() {
        return (long) world.size() * world.device().concurrentStreams();
    }

    @Override
    public long freeBytesPerRank(int ranks) {
        long own = world.device().freeBytes() / world.topology().ranksOnDevice();
        return world
                .collectives()
                .gather(
                        "sizing",
                        () -> ByteBuffer.allocate(Long.BYTES).putLong(own).array())
                .stream()
                .mapToLong(bytes -> ByteBuffer.wrap(bytes).getLong())
                .min()
                .orElseThrow();
    }

    @Override
    public boolean speaks() {
        return world.rank() == 0;
    }

    @Override
    public void run(int ranks, Consumer<Communicator> body) {
        boolean takesPart = world.rank() < ranks;
        Communicator own = Connector.split(world, takesPart ? 0 : 1 + world.rank(), 0, timeout);
        try (own) {
            if (takesPart) {
                runAndReport(own, body);
            }
        } catch (RuntimeException | Error e) {
            // The others fail within a deadline of this rank, unless they are what it could not reach.
            world.collectives().within(timeout.multipliedBy(2)).together("the run", () -> {
                throw e;
            });
        }
        world.collectives().together("the run", () -> ranks);
    }

    /** Only rank 0 prints, and what it sees of a peer's failure may be no more than that the peer has gone. */
    private void runAndReport(Communicator own, Consumer<Communicator> body) {
        try {
            body.accept(own);
        } catch (RuntimeException e) {
            System.getLogger("dev.shunt").log(speaks() ? Level.DEBUG : Level.INFO, String.valueOf(e.getMessage()));
            throw e;
        }
    }

    @Override
    public void close() {
        world.close();
    }
}
