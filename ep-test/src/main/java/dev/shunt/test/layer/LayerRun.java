package dev.shunt.test.layer;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.io.internal.SafetensorsWriter;
import dev.shunt.io.internal.StoredType;
import dev.shunt.test.harness.Split;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;

/** Computes a real MoE layer through the public API, as a server would. The experts run on the host. */
public final class LayerRun {
    private final LayerFile file;
    private final int[] boundaries;
    private final EpConfig config;
    private final Layout layout;
    private final Split split;

    public LayerRun(LayerFile file, EpConfig.Builder settings, int ranks, Layout layout, Split split) {
        this.file = file;
        this.layout = layout;
        this.split = split;
        boundaries = file.boundaries(ranks);
        int most = IntStream.range(0, ranks)
                .map(rank -> boundaries[rank + 1] - boundaries[rank])
                .max()
                .orElse(0);
        config = settings.experts(file.experts())
                .topK(file.topK())
                .hidden(file.hidden())
                .maxTokens(Math.max(1, most))
                .dtype(file.dtype())
                .build();
    }

    public EpConfig config() {
        return config;
    }

    /** Collective. Rank 0 writes every token's result. */
    public void computeAndWrite(Communicator communicator, Path output) {
        byte[] own = compute(communicator);
        List<byte[]> all = Team.of(communicator).collectives().gather("--layer", () -> own);
        if (communicator.rank() == 0) {
            List<Long> shape = List.of((long) file.batch(), (long) file.hidden());
            new SafetensorsWriter()
                    .add(
                            "output",
                            StoredType.of(config.dtype()),
                            shape,
                            all.stream().map(ByteBuffer::wrap).toList())
                    .write(output);
        }
    }

    private byte[] compute(Communicator communicator) {
        int from = boundaries[communicator.rank()];
        int to = boundaries[communicator.rank() + 1];
        Device device = communicator.device();
        try (Stream stream = device.newStream();
                EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle = group.newHandle(layout);
                Received in = handle.allocateReceived();
                Tensor results = handle.allocateExpertOutput();
                Tensor ids = device.allocate(file.idType(), to - from, config.topK());
                Tensor weights = device.allocate(DType.FP32, to - from, config.topK());
                Tensor tokens = device.allocate(config.dtype(), to - from, config.hidden());
                Tensor output = device.allocate(config.dtype(), to - from, config.hidden())) {
            ids.copyFrom(file.ids(from, to), stream);
            weights.copyFrom(file.weights(from, to), stream);
            tokens.copyFrom(file.tokens(from, to), stream);

            handle.route(ids, weights, stream);
            split.dispatch(handle, tokens, in, stream);
            stream.synchronize();
            group.checkErrors();
            new LocalExperts(file, group, communicator.rank(), stream).run(in, results);
            split.combine(handle, results, output, stream);

            byte[] home = new byte[Math.toIntExact(output.bytes())];
            output.copyTo(ByteBuffer.wrap(home), stream);
            group.checkErrors();
            return home;
        }
    }
}
