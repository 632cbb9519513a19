package dev.shunt.device.internal.cuda;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.BackendGraph;
import dev.shunt.device.internal.Capture;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Trace;
import dev.shunt.internal.Require;
import org.bytedeco.cuda.cudart.CUgraphExec_st;
import org.bytedeco.cuda.cudart.CUgraph_st;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;

/** An instantiated CUDA graph. */
final class CudaGraph implements BackendGraph {
    private final CudaBackend device;
    private final Capture calls;
    private final CUgraphExec_st executable = new CUgraphExec_st();
    private boolean closed;

    CudaGraph(CudaBackend device, CUgraph_st graph, CUstream_st stream, Capture calls) {
        this.calls = calls;
        this.device = device;
        Driver.check(cudart.cuGraphInstantiate(executable, graph, 0), "cuGraphInstantiate");
        // Left to the first launch, it can queue behind another rank's graph, which is waiting for this one.
        Driver.logFailure(cudart.cuGraphUpload(executable, stream), "cuGraphUpload");
    }

    @Override
    public void launch(Stream stream) {
        Require.nonNull(stream, "stream");
        if (closed) {
            throw new IllegalStateException("the graph is closed");
        }
        if (!device.drives(stream)) {
            throw new IllegalArgumentException("a graph captured on " + device + " needs an open stream of that GPU");
        }
        try (ContextScope scope = ((CudaStream) stream).bind()) {
            calls.useAll();
            Trace.Span span = Trace.operation();
            Driver.check(cudart.cuGraphLaunch(executable, ((CudaStream) stream).raw()), "cuGraphLaunch");
            calls.applyEffects((CudaStream) stream);
            span.end("Graph.launch", Trace.NO_RANK, 0);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public void close() {
        if (!closed) {
            closed = true;
            device.reclaim(() -> cudart.cuGraphExecDestroy(executable), "cuGraphExecDestroy");
        }
    }
}
