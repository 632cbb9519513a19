package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Stands in for a launcher. Under a real one, each process calls {@link Communicator#fromEnvironment} instead. */
final class Ranks {
    private Ranks() {}

    /** Gives each rank a thread, on the first GPU or else the host. */
    static void run(int ranks, Consumer<Communicator> body) {
        CompletableFuture.allOf(Communicator.local(ranks, Device.auto()).stream()
                        .map(communicator -> CompletableFuture.runAsync(
                                () -> runAndClose(communicator, body), task -> new Thread(task).start()))
                        .toArray(CompletableFuture<?>[]::new))
                .join();
    }

    private static void runAndClose(Communicator communicator, Consumer<Communicator> body) {
        try (communicator) {
            body.accept(communicator);
        }
    }
}
