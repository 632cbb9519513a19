package dev.shunt.ep.internal.handle;

import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Capture;
import org.jspecify.annotations.Nullable;

/**
 * The send that awaits {@code complete} on a lane, as far as the host knows. Each method takes the
 * {@link BackendStream#captureId} of the call's stream. The kernels check the rest.
 */
final class PendingSend {
    private @Nullable SplitCall launched;

    // False if another framework's graph holds that send or its complete.
    private boolean certain;

    private @Nullable SplitCall captured;
    private long lastCapture = BackendStream.NO_CAPTURE;

    /** The one that keeps any other operation off the lane. */
    @Nullable
    SplitCall blocking(long capture) {
        if (isLast(capture)) {
            return captured;
        }
        return certain ? launched : null;
    }

    /** The one that {@code complete} finishes. A graph may complete what another sends. */
    @Nullable
    SplitCall completable(long capture) {
        if (capture == BackendStream.NO_CAPTURE) {
            return launched;
        }
        return isLast(capture) || !certain || launched == null ? captured : launched;
    }

    void sent(SplitCall send, long capture) {
        set(send, capture);
    }

    void completed(long capture) {
        set(null, capture);
    }

    void forget() {
        launch(null);
        captured = null;
    }

    private void set(@Nullable SplitCall send, long capture) {
        if (capture == BackendStream.NO_CAPTURE) {
            launch(send);
            return;
        }
        captured = send;
        lastCapture = capture;
        if (Capture.isRecording()) {
            Capture.onLaunch(() -> launch(send));
        } else {
            launched = send == null ? launched : send;
            certain = false;
        }
    }

    private void launch(@Nullable SplitCall send) {
        launched = send;
        certain = true;
    }

    private boolean isLast(long capture) {
        return capture != BackendStream.NO_CAPTURE && capture == lastCapture;
    }
}
