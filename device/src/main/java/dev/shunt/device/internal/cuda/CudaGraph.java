package dev.shunt.device.internal.cuda;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Recording;
import dev.shunt.device.internal.Trace;
import java.util.List;
import org.bytedeco.cuda.cudart.CUgraphExec_st;
import org.bytedeco.cuda.cudart.CUgraph_st;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.cudart;

/** An instantiated CUDA graph. */
final class CudaGraph implements Recording {
    private final CudaBackend device;
    private final List<Lifetime> used;
    private final CUgraphExec_st executable = new CUgraphExec_st();
    private boolean closed;

    CudaGraph(CudaBackend device, CUgraph_st graph, CUstream_st stream, List<Lifetime> used) {
        this.used = used;
        this.device = device;
        Driver.check(cudart.cuGraphInstantiate(executable, graph, 0), "cuGraphInstantiate");
        // Left to the first launch, it can queue behind another rank's graph, which is waiting for this one.
        Driver.logFailure(cudart.cuGraphUpload(executable, stream), "cuGraphUpload");
    }

    @Override
    public void launch(Stream stream) {
        if (closed) {
            throw new IllegalStateException("the graph is closed");
        }
        if (!device.drives(stream)) {
            throw new IllegalArgumentException("a graph captured on " + device + " needs an open stream of that GPU");
        }
        Lifetime.useAll(used);
        Trace.Span span = Trace.operation();
        Driver.check(cudart.cuGraphLaunch(executable, ((CudaStream) stream).raw()), "cuGraphLaunch");
        span.end("Graph.launch", Trace.NO_RANK, 0);
    }

    @Override
    public void close() {
        if (!closed) {
            closed = true;
            device.reclaim(() -> cudart.cuGraphExecDestroy(executable), "cuGraphExecDestroy");
        }
    }
}
