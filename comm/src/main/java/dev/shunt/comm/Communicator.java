package dev.shunt.comm;

import dev.shunt.comm.internal.CommOptions;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Connector;
import dev.shunt.comm.internal.ElasticConnector;
import dev.shunt.comm.internal.LocalRanks;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.nccl.NcclAllGather;
import dev.shunt.comm.internal.rendezvous.LaunchEnvironment;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Trace;
import dev.shunt.device.internal.cuda.CudaDevices;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.internal.Require;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntUnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * One rank's view of a set of ranks. One thread at a time may use it, except for {@link #abort()}.
 *
 * <p>A <em>collective</em> call must be made by every rank, in the same order. It blocks, cannot be captured, and
 * fails on all ranks if it fails on one or one is late. The next may then succeed.
 */
public sealed interface Communicator extends AutoCloseable permits CommunicatorImpl {
    /**
     * See {@link Builder#local}.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    static List<Communicator> local(int ranks, Device... devices) {
        Require.noNulls(devices, "devices");
        return builder().local(ranks, devices);
    }

    /**
     * One rank a process, as a launcher's variables describe it; see {@link Builder#connect()}.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    static Communicator fromEnvironment() {
        return builder().connect();
    }

    /** For settings that replace the environment's. */
    static Builder builder() {
        return new Builder();
    }

    /** From 0 to one less than the size. */
    int rank();

    /** The number of ranks. */
    int size();

    /** Where this rank's tensors and streams are. */
    Device device();

    /**
     * A new tensor in a window, which is memory that peers can reach directly. Its shape may differ between
     * ranks, and its contents are undefined. It is freed once all ranks have closed it; between
     * processes, at their next collective call or close.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    Tensor allocate(DType dtype, long... shape);

    /**
     * Makes the caller's own memory a window, and returns a view of it. Between processes it must be GPU
     * memory that CUDA IPC can export. The view closes with {@code tensor}. If that is wrapped memory, close the view
     * on every rank and pass a {@link #barrier()} before freeing it.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    Tensor register(Tensor tensor);

    /**
     * A communicator of the ranks that gave the same {@code color}, ordered by {@code key} and then by
     * their rank here. It is independent of this one: either may be closed first. It is never elastic, and
     * has only the ranks that are there now.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    default Communicator split(int color, int key) {
        CommunicatorImpl parent = CommunicatorImpl.of(this);
        return Connector.split(parent, color, key, parent.timeout());
    }

    /**
     * Returns when every rank has called it; it does not wait for streams.
     *
     * @apiNote Collective. It blocks, and cannot be captured.
     */
    void barrier();

    /**
     * On an {@linkplain Builder#elastic() elastic} communicator: goes on without the ranks that have died or left, and
     * with the processes that are waiting to take a place. Call it between steps, every so often. After a death, other
     * collective calls fail until it has been made.
     *
     * <p>A new process first makes the same groups, handles and windows as the others hold, which it does alone, and
     * then waits here. So does a rank that has been masked.
     *
     * @return whether anything has changed. If so, it has synchronized the device, every rank that is there is active,
     *     graphs are still valid, and each handle's placement is without the ranks that have come or gone
     * @apiNote Collective, among the ranks that are alive. It blocks, and cannot be captured.
     */
    boolean admit();

    /**
     * Makes this rank's waits fail at once, now and later, on the host and on the GPU; and soon after, its peers' waits
     * for it. Any thread may call it.
     */
    void abort();

    /**
     * Closes what was made on this communicator. It waits, up to the timeout, for what this rank has sent to leave; and
     * never for a dead peer.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    void close();

    /** A way for ranks to reach one another that the caller already has, such as {@code MPI_Allgather}. */
    @FunctionalInterface
    interface AllGather {
        /** Returns every rank's message, by rank. All have the same length. */
        List<byte[]> exchange(byte[] message);
    }

    /** Where windows come from, and with them staging. Either method may be called on any rank's thread. */
    interface Allocator {
        /** The address of memory on the rank's device, aligned to 256 bytes. */
        long allocate(long bytes);

        /** Takes back what {@link #allocate} gave. */
        void free(long address, long bytes);
    }

    /** Settings that replace the environment's. */
    final class Builder {
        private final Map<String, String> variables = new HashMap<>(System.getenv());
        private @Nullable Device device;
        private @Nullable Allocator allocator;
        private int ranksPerNode = Topology.MAX_RANKS;
        private IntUnaryOperator startingRanks = size -> 0; // none, unless the job is elastic

        private Builder() {}

        /** The deadline of every wait, instead of {@code SHUNT_TIMEOUT_MS} or 30 s. */
        public Builder timeout(Duration value) {
            Require.nonNull(value, "value");
            return set("SHUNT_TIMEOUT_MS", Deadline.check(value).toMillis());
        }

        /** Who this process is, instead of {@code RANK} and {@code WORLD_SIZE} or their equivalents. */
        public Builder rank(int rank, int size) {
            return set("RANK", rank).set("WORLD_SIZE", size);
        }

        /** This process's device, instead of the GPU that {@code LOCAL_RANK} selects. */
        public Builder device(Device value) {
            Require.nonNull(value, "value");
            device = value;
            return this;
        }

        /** Where rank 0 listens, instead of {@code SHUNT_RENDEZVOUS}. */
        public Builder rendezvous(String host, int port) {
            Require.nonNull(host, "host");
            return set("SHUNT_RENDEZVOUS", host + ":" + port);
        }

        /** The job's secret, instead of {@code SHUNT_TOKEN}. */
        public Builder token(String secret) {
            Require.nonNull(secret, "secret");
            return set("SHUNT_TOKEN", secret);
        }

        /** This process's node, instead of {@code SHUNT_NODE}. Ranks on different nodes use the network. */
        public Builder node(String name) {
            Require.nonNull(name, "name");
            return set("SHUNT_NODE", name);
        }

        /** Treats each run of this many ranks as a node, so that one machine can stand in for several. */
        public Builder ranksPerNode(int count) {
            if (count < 1) {
                throw new IllegalArgumentException("a node needs at least 1 rank, but got " + count);
            }
            ranksPerNode = count;
            return this;
        }

        /**
         * Lets the job outlive its processes: one that is started with a dead rank's variables takes its place, through
         * {@link Communicator#admit}. It is for {@link #connect()}, on every rank, and for groups with masking.
         */
        public Builder elastic() {
            startingRanks = size -> size;
            return this;
        }

        /** The same, for a job that starts with only its first ranks. Its size is the most that it can grow to. */
        public Builder elastic(int starting) {
            if (starting < 1) {
                throw new IllegalArgumentException("a job starts with at least 1 rank, but got " + starting);
            }
            startingRanks = size -> starting;
            return this;
        }

        /** Sets any variable that Shunt reads, such as {@code SHUNT_TRANSPORT} or {@code NCCL_SOCKET_IFNAME}. */
        public Builder variable(String name, String value) {
            Require.nonNull(name, "name");
            Require.nonNull(value, "value");
            return set(name, value);
        }

        /** Has windows allocated by the caller. Between processes, see {@link Communicator#register}. */
        public Builder allocator(Allocator value) {
            Require.nonNull(value, "value");
            allocator = value;
            return this;
        }

        /**
         * Ranks that are threads of this process: give each communicator to a thread of its own. They are spread
         * evenly over {@code devices}.
         *
         * @apiNote Not collective. It allocates and may block, so call it at set-up.
         */
        public List<Communicator> local(int ranks, Device... devices) {
            Require.noNulls(devices, "devices");
            checkNotElastic("local");
            return Trace.setUp(
                    "Communicator.local", Trace.NO_RANK, () -> LocalRanks.create(ranks, List.of(devices), options()));
        }

        /**
         * Meets the job's other ranks at rank 0; they may start in any order. With no launcher's
         * variables and no {@link #rank}, the job is this process alone.
         *
         * @apiNote Collective. It blocks and allocates, and cannot be captured.
         */
        public Communicator connect() {
            LaunchEnvironment job = LaunchEnvironment.of(new Settings(variables));
            int starting = startingRanks.applyAsInt(job.size());
            CommOptions own = options().forRank(job.rank());
            return Trace.setUp(
                    "connect",
                    job.rank(),
                    () -> starting == 0
                            ? Connector.atRendezvous(job, backendOf(job), own)
                            : ElasticConnector.connect(job, starting, backendOf(job), own));
        }

        /**
         * Meets them through the caller's all-gather instead, which is not used once this has returned
         * and must have a deadline of its own.
         *
         * @apiNote Collective. It blocks and allocates, and cannot be captured.
         */
        public Communicator connect(AllGather allGather) {
            Require.nonNull(allGather, "allGather");
            checkNotElastic("an all-gather");
            LaunchEnvironment job = LaunchEnvironment.of(new Settings(variables));
            return Trace.setUp(
                    "connect",
                    job.rank(),
                    () -> Connector.through(
                            allGather,
                            job.rank(),
                            job.size(),
                            backendOf(job),
                            options().forRank(job.rank()),
                            () -> {}));
        }

        /**
         * Meets the ranks of an {@code ncclComm_t} through it, on its GPU. It stays the caller's.
         *
         * @apiNote Collective. It blocks and allocates, and cannot be captured.
         */
        public Communicator connectThroughNccl(long ncclComm) {
            NcclAllGather borrowed = new NcclAllGather(ncclComm);
            return rank(borrowed.rank(), borrowed.size())
                    .device(borrowed.device())
                    .connect(borrowed);
        }

        private void checkNotElastic(String way) {
            if (startingRanks.applyAsInt(1) > 0) {
                throw new IllegalArgumentException("a replacement finds an elastic job at its rendezvous, so it cannot"
                        + " be made through " + way + "; use connect()");
            }
        }

        private Builder set(String variable, Object value) {
            variables.put(variable, value.toString());
            return this;
        }

        private Backend backendOf(LaunchEnvironment job) {
            return device != null ? Backend.of(device) : CudaDevices.orHost(job.localRank());
        }

        private CommOptions options() {
            return CommOptions.of(new Settings(Map.copyOf(variables)), allocator, ranksPerNode);
        }
    }
}
