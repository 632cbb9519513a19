package dev.shunt.comm;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.LocalTeams;
import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Settings;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One rank's view of a set of ranks. One thread at a time may use it, except for {@link #abort()}.
 *
 * <p>A <em>collective</em> call must be made by every rank, in the same order. It blocks, cannot be captured, and
 * fails on all ranks if it fails on one.
 */
public sealed interface Communicator extends AutoCloseable permits Team {
    /** See {@link Builder#local}. */
    static List<Communicator> local(int ranks, Device... devices) {
        return builder().local(ranks, devices);
    }

    static Builder builder() {
        return new Builder();
    }

    int rank();

    /** The number of ranks. */
    int size();

    Device device();

    /**
     * Collective. A new tensor in a window, which is memory that peers can reach directly. Its shape may differ between
     * ranks, and its contents are undefined. It is freed when all ranks have closed it, or their communicators.
     */
    Tensor allocate(DType dtype, long... shape);

    /** Collective. Returns when every rank has called it; it does not wait for streams. */
    void barrier();

    /** Makes this rank's waits fail at once, now and later, on the host and on the GPU. Any thread may call it. */
    void abort();

    /** Closes what was made on this communicator. It never waits for a peer. */
    @Override
    void close();

    /** Settings that replace the environment's. */
    final class Builder {
        private @Nullable Duration timeout;

        private Builder() {}

        /** The deadline of every wait, instead of {@code SHUNT_TIMEOUT_MS} or 30 s. */
        public Builder timeout(Duration value) {
            timeout = Deadline.check(value);
            return this;
        }

        /**
         * Ranks that are threads of this process: give each communicator to a thread of its own. They are spread
         * evenly over {@code devices}, which must have peer access to one another.
         */
        public List<Communicator> local(int ranks, Device... devices) {
            Duration deadline = timeout != null ? timeout : Deadline.defaultTimeout(Settings.ofEnvironment());
            return LocalTeams.create(ranks, List.of(devices), deadline);
        }
    }
}
