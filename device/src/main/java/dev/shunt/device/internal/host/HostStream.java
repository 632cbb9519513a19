package dev.shunt.device.internal.host;

import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendGraph;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Capture;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Trace;
import dev.shunt.internal.Require;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Runs each launch at once, or records it while a graph is being captured. */
final class HostStream implements BackendStream {
    private static final AtomicLong CAPTURES = new AtomicLong();

    private @Nullable HostGraph capture;
    private boolean open = true;

    boolean isOpen() {
        return open;
    }

    void run(Consumer<ByteBuffer> code, ByteBuffer arguments) {
        HostGraph recording = recording();
        if (recording == null) {
            code.accept(arguments);
        } else {
            ByteBuffer copy = ByteBuffer.allocate(arguments.capacity()).order(arguments.order());
            copy.put(0, arguments, 0, arguments.capacity());
            recording.launches.add(new Launch(code, copy));
        }
    }

    @Override
    public Backend backend() {
        return HostBackend.INSTANCE;
    }

    @Override
    public long handle() {
        return 0;
    }

    @Override
    public void synchronize() {
        checkNotCapturing();
    }

    @Override
    public void drain() {
        checkNotCapturing();
    }

    @Override
    public void waitFor(Stream other) {
        Require.nonNull(other, "other");
        if (!(other instanceof HostStream host)) {
            throw new IllegalArgumentException("a host stream cannot wait for a CUDA stream; synchronize that instead");
        }
        if (host.recording() != null) {
            capture = host.capture;
        }
    }

    @Override
    public Graph capture(Runnable work) {
        Require.nonNull(work, "work");
        checkNotCapturing();
        HostGraph graph = new HostGraph();
        capture = graph;
        try {
            graph.calls = Capture.of(work);
        } finally {
            graph.complete = true;
        }
        return graph;
    }

    @Override
    public long captureId() {
        HostGraph recording = recording();
        return recording == null ? NO_CAPTURE : recording.id;
    }

    @Override
    public void copy(long from, long to, long bytes) {
        run(unused -> HostMemory.copy(from, to, bytes), ByteBuffer.allocate(0));
    }

    @Override
    public void fill(long address, long bytes, byte value) {
        if (value == 0 && recording() == null) {
            HostMemory.clear(address, bytes); // steps do this, and must not allocate
        } else {
            run(unused -> HostMemory.fill(address, bytes, value), ByteBuffer.allocate(0));
        }
    }

    @Override
    public void upload(ByteBuffer source, long address) {
        checkNotCapturing();
        HostMemory.write(address, source);
    }

    @Override
    public void download(long address, ByteBuffer target) {
        checkNotCapturing();
        HostMemory.read(address, target);
    }

    @Override
    public void close() {
        open = false;
    }

    private @Nullable HostGraph recording() {
        return capture == null || capture.complete ? null : capture;
    }

    private void checkNotCapturing() {
        if (!open) {
            throw new IllegalStateException("the stream is closed");
        }
        if (recording() != null) {
            throw new IllegalStateException("a stream cannot block while it is being captured; do that outside");
        }
    }

    private record Launch(Consumer<ByteBuffer> code, ByteBuffer arguments) {}

    private static final class HostGraph implements BackendGraph {
        private final List<Launch> launches = new ArrayList<>();
        private final long id = CAPTURES.incrementAndGet();
        private Capture calls = Capture.of(() -> {});
        private boolean complete;
        private boolean closed;

        @Override
        public void launch(Stream stream) {
            Require.nonNull(stream, "stream");
            if (closed) {
                throw new IllegalStateException("the graph is closed");
            }
            if (!HostBackend.INSTANCE.drives(stream)) {
                throw new IllegalArgumentException("a graph captured on the host needs an open host stream");
            }
            try {
                calls.useAll();
                Trace.Span span = Trace.operation();
                for (int i = 0; i < launches.size(); i++) {
                    Launch launch = launches.get(i);
                    ((HostStream) stream).run(launch.code, launch.arguments);
                }
                calls.applyEffects((HostStream) stream);
                span.end("Graph.launch", Trace.NO_RANK, 0);
            } finally {
                Lifetime.endCall();
            }
        }

        @Override
        public void close() {
            closed = true;
        }
    }
}
