package dev.shunt.ep.internal.handle;

import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Capture;
import dev.shunt.device.internal.DenseTensor;
import org.jspecify.annotations.Nullable;

/**
 * What the host knows of a handle's routing. Eager calls follow what has run. Captured calls follow every earlier call,
 * so that a step's calls may be captured as separate graphs before any has run.
 */
final class RoutingState {
    static final int NONE = -1;

    private final View eager = new View();
    private final View captured = new View();
    private View current = eager;
    private long capture = BackendStream.NO_CAPTURE;
    private long lastCapture = BackendStream.NO_CAPTURE;
    private long routeCalls;
    private long lastEagerRoute;
    // The last route that had been called when a graph was launched that has a route of its own.
    private long launchedAfter = NONE;
    private boolean inForeignGraph;

    private static final class View {
        int batch = NONE;
        int combinableBatch = NONE;
        long receivedRows = NONE;

        // With low latency, until a dispatch has read them.
        @Nullable
        Tensor ids;

        @Nullable
        Tensor weights;

        long routeCall;
        boolean weighted;

        void set(View other) {
            batch = other.batch;
            combinableBatch = other.combinableBatch;
            receivedRows = other.receivedRows;
            setUnread(other.ids, other.weights);
            routeCall = other.routeCall;
            weighted = other.weighted;
        }

        void setUnread(@Nullable Tensor newIds, @Nullable Tensor newWeights) {
            ids = newIds;
            weights = newWeights;
        }
    }

    /** Opens a call on a stream with this {@link BackendStream#captureId}. */
    void begin(long captureId) {
        capture = captureId;
        current = isCapturing() ? captured : eager;
        if (!isCapturing() || capture == lastCapture) {
            return;
        }
        lastCapture = capture;
        inForeignGraph |= !Capture.isRecording();

        boolean readable = isOpen(eager.ids) && (eager.weights == null || isOpen(eager.weights));
        if (launchedAfter == routeCalls && (readable || eager.ids == null)) {
            captured.set(eager);
        } else if (readable && captured.routeCall == eager.routeCall) {
            // An earlier graph that would read the routing may never run.
            captured.setUnread(eager.ids, eager.weights);
        }
        launchedAfter = NONE;
    }

    private static boolean isOpen(@Nullable Tensor tensor) {
        return tensor != null && !DenseTensor.of(tensor).isClosed();
    }

    long captureId() {
        return capture;
    }

    boolean isCapturing() {
        return capture != BackendStream.NO_CAPTURE;
    }

    /** Whether another framework has captured a call. Only the kernels then know what has run. */
    boolean isInForeignGraph() {
        return inForeignGraph;
    }

    /** The B of the next dispatch; {@link #NONE} before any routing. */
    int batch() {
        return current.batch;
    }

    /** The B of the next combine; with low latency, {@link #NONE} until the routing has been dispatched. */
    int combinableBatch() {
        return current.combinableBatch;
    }

    /** Whether the next combine surely has no weights from its route. */
    boolean lacksWeights() {
        return !current.weighted && (isCapturing() || !inForeignGraph);
    }

    /** What the caller has been told since the last route, or {@link #NONE}. */
    long receivedRows() {
        return current.receivedRows;
    }

    @Nullable
    Tensor unreadIds() {
        return current.ids;
    }

    @Nullable
    Tensor unreadWeights() {
        return current.weights;
    }

    /** Follows a route. The tensors are null if it has read them itself. */
    void routed(int batch, @Nullable Tensor ids, @Nullable Tensor weights, boolean weighted) {
        long call = ++routeCalls;
        current.batch = batch;
        current.combinableBatch = ids == null ? batch : NONE;
        current.receivedRows = NONE;
        current.setUnread(ids, weights);
        current.routeCall = call;
        current.weighted = weighted;
        if (isCapturing()) {
            Capture.onLaunch(() -> routeLaunched(batch, ids, weights, weighted, call));
        } else {
            lastEagerRoute = call;
            captured.set(eager);
        }
    }

    private void routeLaunched(int batch, @Nullable Tensor ids, @Nullable Tensor weights, boolean weighted, long call) {
        eager.weighted = weighted || (eager.ids != null && eager.weighted);
        if (eager.ids == null) { // the caller's own unread routing is still that of its next dispatch
            eager.batch = batch;
            eager.combinableBatch = ids == null ? batch : NONE;
            eager.setUnread(ids, weights);
            eager.routeCall = call;
            launchedAfter = routeCalls;
        }
    }

    /** Follows a dispatch of low latency. */
    void dispatched(int batch) {
        // If another framework's graph never runs, an eager route is still unread.
        boolean surely = Capture.isRecording() || current.routeCall != lastEagerRoute;
        long read = current.ids != null && surely ? current.routeCall : NONE;
        current.batch = batch;
        current.combinableBatch = batch;
        current.setUnread(null, null);
        if (isCapturing()) {
            boolean weighted = current.weighted;
            Capture.onLaunch(() -> dispatchLaunched(batch, read, weighted));
        } else {
            captured.set(eager);
        }
    }

    private void dispatchLaunched(int batch, long routeCall, boolean weighted) {
        eager.weighted |= weighted && routeCall != NONE;
        eager.combinableBatch = batch;
        if (eager.ids == null || eager.routeCall == routeCall) {
            eager.batch = batch;
            eager.setUnread(null, null);
        }
    }

    void toldRows(long rows) {
        eager.receivedRows = rows;
        captured.set(eager);
    }

    void forget() {
        eager.set(new View());
        captured.set(eager);
    }
}
