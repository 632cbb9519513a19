package dev.shunt.test.suite.quant;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.quant.ScaleMatrix;
import dev.shunt.test.suite.common.Fixtures;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.function.IntUnaryOperator;
import java.util.zip.CRC32;

/**
 * Compares each format with the bytes that PyTorch makes of the same tokens, which {@code ci/formats/checksums.py}
 * lists.
 */
final class TorchBytes {
    private static final int ROWS = 150;
    private static final int HIDDEN = 640;

    private TorchBytes() {}

    /** Of a {@code Quantizer}, and of a dispatch in which two ranks swap their tokens. */
    static void checkDispatch(Communicator communicator, Algorithm algorithm, Recipe recipe) {
        EpConfig config = Fixtures.small(algorithm)
                .experts(2)
                .topK(1)
                .hidden(HIDDEN)
                .maxTokens(ROWS)
                .build();
        try (GroupFixture fixture = new GroupFixture(communicator, config);
                Tensor ids = communicator.device().allocate(DType.INT32, ROWS, 1);
                Tensor tokens = communicator.device().allocate(DType.BF16, ROWS, HIDDEN)) {
            Stream stream = fixture.stream();
            int peer = 1 - communicator.rank();
            ids.copyFrom(bytesOf(ROWS, Integer.BYTES, index -> peer), stream);
            tokens.copyFrom(bytesOf(ROWS * HIDDEN, Short.BYTES, TorchBytes::valueAt), stream);
            Quantizer quantizer = CommunicatorImpl.of(communicator)
                    .collectives()
                    .together("a quantizer", () -> Quantizer.create(communicator.device(), recipe, DType.BF16));
            HandleConfig quantizing =
                    HandleConfig.of(Fixtures.layoutsOf(algorithm).get(1)).withQuantizedDispatch(recipe);
            EpHandle handle = fixture.newHandle(quantizing, Usage.PLAIN);
            for (ScaleLayout layout :
                    recipe.scaleType().bytes() == 1 ? ScaleMatrix.TILED : List.of(ScaleLayout.ROW_MAJOR)) {
                try (Received in = algorithm == Algorithm.LOW_LATENCY
                                ? handle.allocateReceived(layout)
                                : handle.allocateReceived(ROWS, layout);
                        Quantized alone = quantizer.allocate(layout, ROWS, HIDDEN)) {
                    communicator.barrier();
                    quantizer.quantize(tokens, alone, stream);
                    handle.route(ids, stream);
                    if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                        handle.receivedRows(stream);
                    }
                    handle.dispatch(tokens, in, stream);
                    Quantized all = in.quantized();
                    Quantized received = algorithm == Algorithm.HIGH_THROUGHPUT
                            ? all
                            : new Quantized(
                                    all.payload().slice(peer, peer + 1L),
                                    all.scales().slice(peer, peer + 1L),
                                    layout);
                    expect(recipe, alone, "the quantizer's", stream);
                    expect(recipe, received, "dispatch's", stream);
                    communicator.barrier();
                }
            }
        }
    }

    /** The bits of a BF16. Each 16 values have a size of their own, from 2^-12 to 2^4. */
    private static int valueAt(int index) {
        int exponent = 127 - 12 + (hash(index / 16) & 15) - ((hash(index) >>> 16) & 3);
        return (hash(index) & 0x807f) | (exponent << 7);
    }

    private static int hash(int index) {
        int mixed = (index + 1) * 0x9e3779b1;
        return mixed ^ (mixed >>> 15);
    }

    private static ByteBuffer bytesOf(int count, int size, IntUnaryOperator valueOf) {
        ByteBuffer bytes = ByteBuffer.allocate(count * size);
        for (int at = 0; at < bytes.capacity(); at++) {
            bytes.put(at, (byte) (valueOf.applyAsInt(at / size) >>> (at % size * Byte.SIZE)));
        }
        return bytes;
    }

    private static void expect(Recipe recipe, Quantized result, String whose, Stream stream) {
        String key = recipe + ", " + result.scaleLayout() + ": ";
        Expect.equal(
                key + checksumOf(result.payload(), stream) + " " + checksumOf(result.scales(), stream),
                lineOf(key),
                whose + " checksums");
    }

    private static String checksumOf(Tensor tensor, Stream stream) {
        ByteBuffer bytes = ByteBuffer.allocate((int) tensor.bytes());
        tensor.copyTo(bytes, stream);
        CRC32 checksum = new CRC32();
        checksum.update(bytes.array());
        return Long.toHexString(checksum.getValue());
    }

    private static String lineOf(String key) {
        try (InputStream in = requireNonNull(TorchBytes.class.getResourceAsStream("torch-checksums.txt"))) {
            return new String(in.readAllBytes(), StandardCharsets.UTF_8)
                    .lines()
                    .filter(line -> line.startsWith(key))
                    .findFirst()
                    .orElse("a line of PyTorch's");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
