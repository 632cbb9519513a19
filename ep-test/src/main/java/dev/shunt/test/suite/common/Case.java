package dev.shunt.test.suite.common;

import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.comm.Communicator;
import java.util.Optional;
import java.util.function.Consumer;

/**
 * One check of the contract. Its body runs on every rank, and uses only the communicator that it is given.
 *
 * @param streams how many streams each rank has at work together
 */
public record Case(String name, int ranks, int streams, Consumer<Communicator> body) {
    public Case(String name, int ranks, Consumer<Communicator> body) {
        this(name, ranks, 1, body);
    }

    @Override
    public String toString() {
        return name;
    }

    /** Why this cannot run on {@code launcher}, if it cannot. */
    public Optional<String> obstacle(RankLauncher launcher) {
        if ((long) ranks * streams <= launcher.concurrentStreams()) {
            return Optional.empty();
        }
        return Optional.of("it needs " + ranks * streams + " streams side by side; set CUDA_DEVICE_MAX_CONNECTIONS=32");
    }
}
