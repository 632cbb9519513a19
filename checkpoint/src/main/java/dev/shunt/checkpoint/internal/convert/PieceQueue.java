package dev.shunt.checkpoint.internal.convert;

import java.io.IOException;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Hands the pieces of some tasks out to workers, in order, until one fails. */
final class PieceQueue {
    private final List<TensorTask> tasks;
    private int task;
    private long piece;
    private @Nullable Throwable failure;

    interface Action {
        void run(PieceWorker worker, TensorTask task, long piece) throws IOException;
    }

    private record Task(TensorTask task, long piece) {}

    PieceQueue(List<TensorTask> tasks) {
        this.tasks = tasks;
    }

    /** Runs each worker on a thread. Returns, or throws the first failure, only once all have stopped. */
    void drain(List<PieceWorker> workers, Action action) throws IOException {
        workers.stream()
                .map(worker -> CompletableFuture.runAsync(
                        () -> work(worker, action), task -> new Thread(task, "shunt-convert").start()))
                .toList()
                .forEach(CompletableFuture::join);
        if (failure instanceof IOException problem) {
            throw problem;
        } else if (failure instanceof RuntimeException problem) {
            throw problem;
        } else if (failure instanceof Error problem) {
            throw problem;
        }
    }

    private void work(PieceWorker worker, Action action) {
        try {
            for (Task task = next(); task != null; task = next()) {
                action.run(worker, task.task, task.piece);
            }
        } catch (IOException | RuntimeException | Error e) {
            fail(e);
        }
    }

    private synchronized @Nullable Task next() {
        while (task < tasks.size() && piece == PieceWorker.piecesOf(tasks.get(task))) {
            task++;
            piece = 0;
        }
        return failure != null || task == tasks.size() ? null : new Task(tasks.get(task), piece++);
    }

    private synchronized void fail(Throwable problem) {
        failure = Objects.requireNonNullElse(failure, problem);
    }
}
