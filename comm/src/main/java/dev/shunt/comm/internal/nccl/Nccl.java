package dev.shunt.comm.internal.nccl;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.environment.NativeLibraries;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.bytedeco.cuda.global.nccl;

/** Whichever {@code libnccl.so.2} the loader or {@code LD_PRELOAD} gives. */
public final class Nccl {
    private static final Pattern MAPPED =
            Pattern.compile("/\\S*/lib(?!jni)\\w*ccl[^/\\s]*\\.so\\S*", Pattern.CASE_INSENSITIVE);

    private Nccl() {}

    /** Loads it, after CUDA, and returns its version and path. */
    public static String load() {
        int[] version = new int[1];
        try {
            check(nccl.ncclGetVersion(version), "ncclGetVersion");
        } catch (LinkageError e) {
            throw NativeLibraries.explain(
                    e, "cannot load libnccl.so.2; install NCCL, or add its folder to LD_LIBRARY_PATH");
        }
        return "NCCL " + version[0] / 10_000 + "." + version[0] / 100 % 100 + "." + version[0] % 100 + " from "
                + paths();
    }

    private static String paths() {
        try {
            return MAPPED.matcher(Files.readString(Path.of("/proc/self/maps")))
                    .results()
                    .map(found -> found.group())
                    .distinct()
                    .collect(Collectors.joining(" and "));
        } catch (IOException e) {
            return "an unknown path";
        }
    }

    static void check(int status, String call) {
        if (status != nccl.ncclSuccess) {
            throw new ShuntException(describeFailure(call, status));
        }
    }

    static String describeFailure(String call, int status) {
        return call + " failed: " + nccl.ncclGetErrorString(status).getString() + "; NCCL_DEBUG=WARN shows why";
    }

    /** Runs a call that has no deadline of its own on another thread. */
    static Future<?> start(Backend backend, Runnable call) {
        FutureTask<Boolean> task = new FutureTask<>(
                () -> {
                    try (ContextScope scope = backend.bind()) {
                        call.run();
                    }
                },
                true);
        Thread thread = new Thread(task, "shunt-nccl");
        thread.setDaemon(true);
        thread.start();
        return task;
    }

    /** The same, and waits for it until the deadline. */
    static void within(Duration timeout, Backend backend, String what, Runnable call) {
        try {
            start(backend, call).get(timeout.toNanos(), TimeUnit.NANOSECONDS);
        } catch (ExecutionException e) {
            throw new ShuntException(String.valueOf(requireNonNull(e.getCause()).getMessage()), e);
        } catch (TimeoutException e) {
            throw new ShuntException(what + " did not end within " + Deadline.describe(timeout), e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new ShuntException(what + " was interrupted", e);
        }
    }
}
