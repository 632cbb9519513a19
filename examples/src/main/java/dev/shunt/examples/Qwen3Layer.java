package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.balance.Balancer;
import dev.shunt.ep.balance.Rebalancer;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.io.Safetensors;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/**
 * A real Qwen3-MoE layer on four ranks, as one captured graph: dispatch, the experts by cuBLAS, and combine. Between
 * its replays, experts are moved and copied. It needs a GPU. Its arguments are a file with the layer and its routed
 * tokens, and one with the output that PyTorch gives.
 */
public final class Qwen3Layer {
    private static final int RANKS = 4;
    private static final double TOLERANCE = 0.01;

    private final Communicator communicator;
    private final Safetensors layer;
    private final Stream stream;
    private final List<Tensor> owned = new ArrayList<>();

    private Qwen3Layer(Communicator communicator, Safetensors layer, Stream stream) {
        this.communicator = communicator;
        this.layer = layer;
        this.stream = stream;
    }

    public static void main(String[] arguments) {
        Device.cuda(0); // says why, if there is none
        try (Safetensors layer = Safetensors.open(Path.of(arguments[0]));
                Safetensors expected = Safetensors.open(Path.of(arguments[1]))) {
            Ranks.run(RANKS, communicator -> {
                try (Stream stream = communicator.device().newStream()) {
                    new Qwen3Layer(communicator, layer, stream).run(expected);
                }
            });
        }
    }

    private void run(Safetensors expected) {
        Tensor tokens = ownPartOf(layer, "tokens");
        Tensor ids = ownPartOf(layer, "topk_idx");
        Tensor weights = ownPartOf(layer, "topk_weights");
        Tensor wanted = ownPartOf(expected, "output");
        Placement first = Placement.contiguous(RANKS, (int) layer.shape("down_proj")[0])
                .withSpareSlots((int) layer.shape("down_proj")[0]);
        List<Tensor> matrices = List.of(slotsOf("gate_up_proj", first), slotsOf("down_proj", first));
        EpConfig config = EpConfig.lowLatency()
                .experts(first.experts())
                .placement(first)
                .counters(true)
                .topK((int) ids.size(1))
                .hidden((int) tokens.size(1))
                .maxTokens((int) tokens.size(0))
                .build();
        try (EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle =
                        group.newHandle(HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true));
                Received in = handle.allocateReceived();
                Tensor results = handle.allocateExpertOutput();
                Tensor output = communicator.device().allocate(DType.FP32, tokens.shape());
                CublasExperts experts = new CublasExperts(
                        communicator.device(),
                        matrices.get(0),
                        matrices.get(1),
                        in.tokens().size(1),
                        stream)) {
            // cuBLAS loads a kernel on first use, which would block while another rank's waits for this one.
            experts.enqueue(in.tokens(), results);
            stream.synchronize();
            communicator.barrier();

            Runnable step = () -> {
                handle.route(ids, weights, stream);
                handle.dispatch(tokens, in, stream);
                experts.enqueue(in.tokens(), results);
                handle.combine(results, output, stream);
            };
            try (Graph graph = stream.capture(step);
                    Rebalancer rebalancer = Rebalancer.create(communicator)) {
                communicator.barrier();
                for (int round = 0; round <= 2; round++) {
                    if (round > 0) {
                        // The second time, rank 0 gives all its experts up.
                        Balancer balancer = round == 1
                                ? rebalancer.balancer().withTolerance(1)
                                : rebalancer.balancer().withRanks(Set.of(1, 2, 3));
                        Placement next = balancer.balance(handle.placement(), rebalancer.loads(handle, stream));
                        rebalancer.move(List.of(handle), next, matrices);
                    }
                    graph.launch(stream);
                    stream.synchronize();
                    group.checkErrors();
                    check(output, wanted);
                }
                communicator.barrier(); // freeing blocks in the same way
            }
        } finally {
            owned.forEach(Tensor::close);
        }
    }

    /** This rank's experts, followed by its spare slots. */
    private Tensor slotsOf(String name, Placement placement) {
        Tensor own = ownPartOf(layer, name);
        long[] shape = own.shape();
        shape[0] = placement.expertsOn(communicator.rank()).length;
        Tensor slots = communicator.device().allocate(own.dtype(), shape);
        owned.add(slots);
        slots.slice(0, own.size(0)).copyFrom(Values.read(own, stream), stream);
        return slots;
    }

    /** This rank's even share of a tensor's first dimension, which for the experts is their default placement. */
    private Tensor ownPartOf(Safetensors file, String name) {
        Tensor whole = communicator.device().allocate(file.dtype(name), file.shape(name));
        owned.add(whole);
        file.read(name, whole, stream);
        long share = whole.size(0) / RANKS;
        return whole.slice(communicator.rank() * share, (communicator.rank() + 1) * share);
    }

    private void check(Tensor output, Tensor expected) {
        FloatBuffer got = Values.read(output, stream).asFloatBuffer();
        FloatBuffer wanted = Values.read(expected, stream).asFloatBuffer();
        double errors = 0;
        double squares = 0;
        for (int index = 0; index < wanted.limit(); index++) {
            errors += Math.pow(got.get(index) - wanted.get(index), 2);
            squares += Math.pow(wanted.get(index), 2);
        }
        double error = Math.sqrt(errors / squares);
        String report = String.format(
                Locale.ROOT, "rank %d is within %.2f%% of PyTorch's output", communicator.rank(), 100 * error);
        if (!(error <= TOLERANCE)) {
            throw new IllegalStateException(report + ", which is too far");
        }
        System.out.println(report);
    }
}
