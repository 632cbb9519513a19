package dev.shunt.bench.ep;

import dev.shunt.bench.ep.Permutation.Operand;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.traffic.LinkTraffic;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Dispatch and combine as a framework does them with no such library: a row for each token and expert is permuted into
 * a buffer, crosses by {@code ncclSend} and {@code ncclRecv}, and is permuted into place. Its tables and counts are
 * made beforehand on the host, so the sorting and the exchange of counts that a real step needs are not timed.
 */
public final class Baseline implements AutoCloseable {
    private static final String CALL = "the baseline";

    private final Cleanup cleanup = new Cleanup();
    private final CommunicatorImpl comm;
    private final Geometry geometry;
    private final @Nullable Exchange exchange;
    private final WaitGuard guard;

    /** Collective. */
    public Baseline(CommunicatorImpl job, Geometry geometry) {
        this.geometry = geometry;
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(cleanup::close);
            // Every rank is a node of its own here, so that NCCL carries all rows.
            comm = cleanup.add(
                    CommunicatorImpl.of(Communicator.builder()
                            .rank(job.rank(), job.size())
                            .device(job.device())
                            .node("rank " + job.rank())
                            .variable("SHUNT_TRANSPORT", "nccl")
                            .connect(message -> job.collectives().gather(CALL, () -> message))),
                    CommunicatorImpl::close);
            comm.beginCollective(CALL, Map.of());
            guard = comm.collectives()
                    .together(CALL, () -> comm.newWaitGuard(comm.timeout(), FaultFormatter.PLAIN, cleanup));
            exchange = comm.size() == 1 ? null : comm.network(CALL).openExchange(CALL, guard, cleanup);
            onFailure.transfer();
        }
    }

    /** Refuses what the baseline has no counterpart of. */
    public static void check(EpConfig config, HandleConfig handle) {
        boolean plain = handle.layout() == Layout.EXPERT_MAJOR
                && handle.alignment() == 1
                && handle.capacity().isEmpty()
                && handle.dispatchRecipe().isEmpty()
                && handle.forwarding().isEmpty()
                && handle.combineFormat() == CombineFormat.PLAIN;
        if (!plain || config.hidden() * config.dtype().bytes() % 16 != 0) {
            throw new IllegalArgumentException("--baseline is for the expert-major layout with rows of a multiple of 16"
                    + " bytes, and no quantization, alignment or capacity; leave those out");
        }
    }

    /**
     * What is enqueued for one batch.
     *
     * @param traffic of this rank's tokens, in either direction
     */
    public record Steps(Consumer<Stream> dispatch, Consumer<Stream> combine, LinkTraffic.Bytes traffic) {}

    /** Collective: for the step's tensors, which hold {@code batch}. */
    public Steps prepare(Step step, Batch batch) {
        comm.barrier();
        return comm.collectives().together(CALL, () -> new Tables(step, batch).steps());
    }

    /** Collective. The step's own dispatch writes the counts and weights, which the baseline has no need of. */
    public void validate(Step step, Batch fresh, Stream stream) {
        step.load(fresh);
        Steps steps = prepare(step, fresh);
        step.route(stream);
        step.dispatch(stream);
        step.checkErrors();
        step.poisonResults();
        steps.dispatch.accept(stream);
        steps.combine.accept(stream);
        step.checkDispatch();
        step.checkCombineSummedAtSource();
    }

    public void checkErrors() {
        String failure = guard.failure();
        if (failure != null) {
            throw new ShuntException("rank " + comm.rank() + ": the baseline failed: " + failure);
        }
    }

    @Override
    public void close() {
        cleanup.close();
    }

    private record Copy(int token, int k, int expert) {}

    private final class Tables {
        private final Step step;
        private final Batch batch;
        private final long rowBytes = geometry.rowBytes();
        private final List<ExchangeBuffers.End> sends = new ArrayList<>();
        private final List<ExchangeBuffers.End> receives = new ArrayList<>();
        private final List<Operand> packing = new ArrayList<>();
        // By local expert: where each of its rows arrives.
        private final Map<Integer, List<Long>> arrivals = new TreeMap<>();
        private final Map<Integer, List<Operand>> terms = new HashMap<>();
        private long networkBytes;

        Tables(Step step, Batch batch) {
            this.step = step;
            this.batch = batch;
            long next = allocate((long) batch.of(comm.rank()).size() * geometry.topK());
            long nextReceived = allocate(step.receivedRows());
            for (int peer = 0; peer < comm.size(); peer++) {
                List<Copy> outgoing = copiesOf(comm.rank(), peer);
                List<Copy> incoming = copiesOf(peer, comm.rank());
                pack(outgoing, next);
                long first = peer == comm.rank() ? next : nextReceived;
                for (int index = 0; index < incoming.size(); index++) {
                    arrivals.computeIfAbsent(
                                    geometry.placement().localIndexOf(incoming.get(index).expert),
                                    unused -> new ArrayList<>())
                            .add(first + index * rowBytes);
                }
                if (peer != comm.rank()) {
                    sends.add(new ExchangeBuffers.End(peer, next, outgoing.size() * rowBytes));
                    receives.add(new ExchangeBuffers.End(peer, nextReceived, incoming.size() * rowBytes));
                    nextReceived += incoming.size() * rowBytes;
                }
                boolean internode = !geometry.nodeOfRank()
                        .get(peer)
                        .equals(geometry.nodeOfRank().get(comm.rank()));
                networkBytes += internode ? outgoing.size() * rowBytes : 0;
                next += outgoing.size() * rowBytes;
            }
        }

        private long allocate(long rows) {
            return cleanup.add(comm.device().allocateBytes(rows * rowBytes), Allocation::release)
                    .address();
        }

        /** In the order of tokens, and then of their entries. */
        private List<Copy> copiesOf(int source, int receiver) {
            List<Copy> copies = new ArrayList<>();
            for (int token = 0; token < batch.of(source).size(); token++) {
                long[] ids = batch.of(source).get(token).ids();
                for (int k = 0; k < ids.length; k++) {
                    if (ids[k] >= 0 && geometry.placement().rankOf((int) ids[k]) == receiver) {
                        copies.add(new Copy(token, k, (int) ids[k]));
                    }
                }
            }
            return copies;
        }

        private void pack(List<Copy> copies, long first) {
            boolean weighted = geometry.weighsInCombine();
            for (int index = 0; index < copies.size(); index++) {
                Copy copy = copies.get(index);
                long row = first + index * rowBytes;
                packing.add(Operand.copy(step.tokens().address() + copy.token * rowBytes, row));
                float weight = weighted ? batch.of(comm.rank()).get(copy.token).weights()[copy.k] : 1;
                boolean last = index + 1 == copies.size() || copies.get(index + 1).token != copy.token;
                terms.computeIfAbsent(copy.token, unused -> new ArrayList<>())
                        .add(new Operand(row, outputOf(copy.token), weight, last));
            }
        }

        private long outputOf(int token) {
            return step.output().address() + token * rowBytes;
        }

        /** From where each row arrives to its slot among {@code rows}. */
        private List<Operand> placing(Tensor rows) {
            List<Operand> operands = new ArrayList<>();
            arrivals.forEach((expert, addresses) -> {
                long slot = geometry.isHighThroughput() ? operands.size() : (long) expert * geometry.groupRows();
                for (long address : addresses) {
                    operands.add(Operand.copy(address, rows.address() + slot++ * rowBytes));
                }
            });
            return operands;
        }

        private List<Operand> sums() {
            List<Operand> operands = new ArrayList<>();
            for (int token = 0; token < batch.of(comm.rank()).size(); token++) {
                List<Operand> own = terms.getOrDefault(token, List.of());
                operands.addAll(own);
                operands.addAll(
                        Collections.nCopies(geometry.topK() - own.size(), new Operand(0, outputOf(token), 0, false)));
            }
            return operands;
        }

        Steps steps() {
            Backend device = comm.device();
            List<Operand> collecting =
                    placing(step.expertOutput()).stream().map(Operand::reversed).toList();
            return new Steps(
                    around(
                            copying(packing),
                            new ExchangeBuffers(sends, receives),
                            copying(placing(step.received().tokens()))),
                    around(
                            copying(collecting),
                            new ExchangeBuffers(receives, sends),
                            Permutation.sumOrder(device, geometry, sums(), cleanup)),
                    new LinkTraffic.Bytes(
                            sends.stream()
                                    .mapToLong(ExchangeBuffers.End::mostBytes)
                                    .sum(),
                            networkBytes));
        }

        private Permutation copying(List<Operand> operands) {
            return Permutation.copying(comm.device(), geometry, operands, cleanup);
        }

        private Consumer<Stream> around(Permutation before, ExchangeBuffers buffers, Permutation after) {
            return stream -> {
                before.enqueue(stream);
                if (exchange != null) {
                    exchange.enqueue(buffers, 0, Long.MAX_VALUE, stream);
                }
                after.enqueue(stream);
            };
        }
    }
}
