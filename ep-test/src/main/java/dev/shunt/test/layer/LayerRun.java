package dev.shunt.test.layer;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Usage;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;

/** Computes a real MoE layer through the public API, as a server would. The experts run on the host. */
public final class LayerRun {
    private final LayerFile file;
    private final int[] boundaries;
    private final EpConfig config;
    private final HandleConfig handleConfig;
    private final Usage usage;

    public LayerRun(LayerFile file, EpConfig.Builder settings, int ranks, HandleConfig handleConfig, Usage usage) {
        this.file = file;
        this.handleConfig = handleConfig;
        this.usage = usage;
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
        List<byte[]> all = CommunicatorImpl.of(communicator).collectives().gather("--layer", () -> own);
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
        int batch = to - from;
        try (GroupFixture fixture = new GroupFixture(communicator, config);
                Tensor ids = device.allocate(file.idType(), batch, config.topK());
                Tensor weights = device.allocate(DType.FP32, batch, config.topK());
                Tensor tokens = usage.tokensInWindow()
                        ? communicator.allocate(config.dtype(), batch, config.hidden())
                        : device.allocate(config.dtype(), batch, config.hidden());
                Tensor output = device.allocate(config.dtype(), batch, config.hidden())) {
            EpHandle handle = fixture.newHandle(handleConfig, usage);
            Stream stream = fixture.stream();
            ids.copyFrom(file.ids(from, to), stream);
            weights.copyFrom(file.weights(from, to), stream);
            tokens.copyFrom(file.tokens(from, to), stream);

            handle.route(ids, weights, stream);
            long rows = usage.exact() ? handle.receivedRows(stream) : -1;
            try (Received in = usage.exact() ? handle.allocateReceived(rows) : handle.allocateReceived();
                    Tensor results =
                            usage.exact() ? handle.allocateExpertOutput(rows) : handle.allocateExpertOutput()) {
                usage.split().dispatch(handle, tokens, in, stream);
                stream.synchronize();
                fixture.group().checkErrors();
                int[] experts = handle.placement().expertsOn(communicator.rank());
                new LocalExperts(fixture, handle, handleConfig, slot -> file.expert(experts[slot])).run(in, results);
                usage.split().combine(handle, results, output, stream);

                byte[] home = new byte[Math.toIntExact(output.bytes())];
                output.copyTo(ByteBuffer.wrap(home), stream);
                fixture.group().checkErrors();
                return home;
            }
        }
    }
}
