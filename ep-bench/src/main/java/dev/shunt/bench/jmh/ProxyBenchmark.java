package dev.shunt.bench.jmh;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Proxy;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Cleanup;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.List;
import org.openjdk.jmh.annotations.AuxCounters;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;

/** The proxy alone, draining into a transport that discards. The allocation profiler counts its thread too. */
@State(Scope.Thread)
@Warmup(iterations = 2, time = 1)
@Measurement(iterations = 3, time = 1)
@Fork(1)
public class ProxyBenchmark {
    private final Cleanup cleanup = new Cleanup();
    private Ring ring;
    private long proxyThread;

    /** What the proxy's thread used while the benchmark's slept. */
    @State(Scope.Thread)
    @AuxCounters(AuxCounters.Type.OPERATIONS)
    public static class Idleness {
        /** Reported for each second, so 1,000,000 would be a whole core. */
        public long cpuMicros;
    }

    @Setup
    public void setUp() {
        CommunicatorImpl comm = cleanup.add(
                CommunicatorImpl.of(Communicator.local(1, Device.cpu()).get(0)), CommunicatorImpl::close);
        ring = new Ring(comm.device(), comm.newWaitGuard(comm.timeout(), FaultFormatter.PLAIN, cleanup), cleanup);
        cleanup.add(
                        new Proxy(new Discarding(), comm.timeout(), true, () -> false, failure -> comm.abort()),
                        Proxy::close)
                .attach(ring);
        proxyThread = Arrays.stream(ManagementFactory.getThreadMXBean().dumpAllThreads(false, false))
                .filter(thread -> thread.getThreadName().equals("shunt-proxy"))
                .findFirst()
                .orElseThrow()
                .getThreadId();
    }

    @TearDown
    public void tearDown() {
        cleanup.close();
    }

    /** The ring is soon full, so this runs at the pace of the slower end. */
    @Benchmark
    public void command() {
        ring.send(0, ring.commandTo(1).put(0, 0, 0, 14_336).signal(1, 0, 1));
    }

    @Benchmark
    public void idle(Idleness idleness) throws InterruptedException {
        long beforeNs = ManagementFactory.getThreadMXBean().getThreadCpuTime(proxyThread);
        Thread.sleep(100);
        idleness.cpuMicros += (ManagementFactory.getThreadMXBean().getThreadCpuTime(proxyThread) - beforeNs) / 1000;
    }

    private static final class Discarding implements Transport {
        @Override
        public String describe() {
            return "nowhere";
        }

        @Override
        public boolean reachesDevice() {
            return false;
        }

        @Override
        public byte[] register(Region region, int dmaBuffer) {
            return new byte[0];
        }

        @Override
        public void connect(Region region, List<byte[]> descriptors) {}

        @Override
        public void unregister(Region region) {}

        @Override
        public boolean send(Command command) {
            return true;
        }

        @Override
        public boolean progress() {
            return false;
        }

        @Override
        public boolean isIdle() {
            return true;
        }

        @Override
        public void close() {}
    }
}
