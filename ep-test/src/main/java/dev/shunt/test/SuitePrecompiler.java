package dev.shunt.test;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.host.HostBackend;
import dev.shunt.test.suite.common.Case;
import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/**
 * Compiles the suite's kernels side by side. A case names its kernels only by running, so the cases first run on the
 * host, many at a time, which takes far less than compiling for one case after another.
 */
final class SuitePrecompiler {
    private static final Logger LOG = System.getLogger("dev.shunt");

    private SuitePrecompiler() {}

    static void compileKernelsOf(List<Case> cases, Backend device) {
        long startNs = System.nanoTime();
        // Not the common pool, which the cases need for themselves.
        ExecutorService threads =
                Executors.newFixedThreadPool(Runtime.getRuntime().availableProcessors());
        try {
            cases.stream()
                    .map(test -> CompletableFuture.runAsync(() -> runOnHost(test), threads))
                    .toList()
                    .forEach(CompletableFuture::join);
        } finally {
            threads.shutdownNow();
        }
        long listedNs = System.nanoTime();
        device.compile(HostBackend.INSTANCE.loadedSources());
        LOG.log(
                Level.INFO,
                "found " + HostBackend.INSTANCE.loadedSources().size() + " kernels in "
                        + (listedNs - startNs) / 1_000_000_000 + " s on the host, and compiled them in "
                        + (System.nanoTime() - listedNs) / 1_000_000_000 + " s");
    }

    private static void runOnHost(Case test) {
        try {
            new ThreadLauncher(List.of(Device.cpu())).run(test.ranks(), test.body());
        } catch (RuntimeException e) {
            // Cases that watch the whole process fail beside others. What they have not loaded is compiled later.
            LOG.log(Level.DEBUG, "listing the kernels of " + test.name() + " ended early: " + e);
        }
    }
}
