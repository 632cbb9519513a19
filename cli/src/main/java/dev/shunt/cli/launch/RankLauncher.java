package dev.shunt.cli.launch;

import dev.shunt.comm.Communicator;
import java.util.Optional;
import java.util.function.Consumer;

/** Where a command runs its ranks. Under a launcher, every process must make the same calls on it. */
public interface RankLauncher extends AutoCloseable {
    boolean isCuda();

    /** The ranks of a run: what the user asked for, what the machine suggests, or {@code otherwise}. */
    int ranks(Optional<Integer> asked, int otherwise);

    /** How many of a run's ranks are in this process. */
    int ranksHere(int ranks);

    int mostRanks();

    /** The most streams that the ranks can have at work together. */
    long concurrentStreams();

    /** What each of this many ranks can allocate. */
    long freeBytesPerRank(int ranks);

    /** Whether this is the process that prints results. */
    boolean speaks();

    /** Runs {@code body} on each rank, with a new communicator. Throws if it failed on any. */
    void run(int ranks, Consumer<Communicator> body);

    @Override
    void close();
}
