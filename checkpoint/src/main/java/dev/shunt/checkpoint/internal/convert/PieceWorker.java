package dev.shunt.checkpoint.internal.convert;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockKernels;
import dev.shunt.quant.internal.HostDequantize;
import dev.shunt.quant.internal.Matrices;
import dev.shunt.quant.internal.QuantizerTypes;
import dev.shunt.quant.internal.RoundingError;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;

/** One thread's buffers and kernels, for doing tasks a piece at a time. */
final class PieceWorker implements AutoCloseable {
    private static final int COPY_BYTES = 1 << 22;

    // Measuring every row of a large tensor would take longer than converting it.
    private static final int SAMPLING_STEP = 17;

    private final Backend device;
    private final Cleanup cleanup = new Cleanup();
    private final Stream stream;
    private final PieceBuffer copied;
    private final PieceBuffer values;
    private final PieceBuffer payload;
    private final PieceBuffer scales;
    private final Map<Variant, BlockKernels> kernels = new HashMap<>();

    /** How many bytes of the task's tensor a piece had, and how well they were kept. */
    record Outcome(long bytes, RoundingError error) {}

    private record Variant(QuantizerTypes types, Recipe recipe) {}

    PieceWorker(Device device) {
        this.device = Backend.of(device);
        stream = cleanup.add(device.newStream(), Stream::close);
        copied = cleanup.add(new PieceBuffer(Device.cpu(), stream), PieceBuffer::close);
        values = cleanup.add(new PieceBuffer(device, stream), PieceBuffer::close);
        payload = cleanup.add(new PieceBuffer(device, stream), PieceBuffer::close);
        scales = cleanup.add(new PieceBuffer(device, stream), PieceBuffer::close);
    }

    static long piecesOf(TensorTask task) {
        return task instanceof TensorTask.Recode recode
                ? recode.pieces().count()
                : Sizes.ceilDiv(task.source().tensor().bytes(), COPY_BYTES);
    }

    Outcome run(TensorTask task, long piece, SafetensorsOutput file) throws IOException {
        if (task instanceof TensorTask.Recode recode) {
            return recode(recode, recode.pieces().get(piece), file);
        }
        int bytes = (int) Math.min(COPY_BYTES, task.source().tensor().bytes() - piece * COPY_BYTES);
        copied.hold(new Pieces.Box(piece * COPY_BYTES, 1, 1, bytes, bytes), DType.UINT8);
        copied.read(task.source());
        copied.write(file, task.name());
        return new Outcome(bytes, RoundingError.NONE);
    }

    private Outcome recode(TensorTask.Recode task, Pieces.Piece piece, SafetensorsOutput file) throws IOException {
        QuantizerTypes types = task.types();
        Variant variant = new Variant(types, task.recipe());
        Tensor wide = values.hold(piece.values(), types.values());
        Quantized narrow = new Quantized(
                payload.hold(piece.values(), types.payload()), scales.hold(piece.scales(), types.scales()));
        if (task instanceof TensorTask.Dequantize from) {
            payload.read(from.source());
            scales.read(from.scales());
            kernels.computeIfAbsent(variant, unused -> BlockKernels.forDequantizing(device, task.recipe(), types))
                    .dequantize(narrow, wide, stream);
            values.write(file, task.name());
            return new Outcome(narrow.payload().bytes(), errorOf(task, piece));
        }
        values.read(task.source());
        kernels.computeIfAbsent(variant, unused -> BlockKernels.forBothWays(device, task.recipe(), types.values()))
                .quantize(wide, narrow, stream);
        payload.write(file, task.name());
        scales.write(file, ((TensorTask.Quantize) task).scalesName());
        return new Outcome(wide.bytes(), errorOf(task, piece));
    }

    private RoundingError errorOf(TensorTask.Recode task, Pieces.Piece piece) {
        Pieces.Box box = piece.values();
        int across = piece.scales().columns();
        Matrices matrices = new Matrices()
                .at(values.hostAddress(), payload.hostAddress(), scales.hostAddress())
                .shape(box.matrices(), box.rows(), box.columns())
                .strides((long) piece.scales().rows() * across, across, 1);
        HostDequantize meter =
                new HostDequantize(task.types().values(), task.types().payload(), task.blocks());
        return meter.hasNanScale(matrices)
                ? RoundingError.UNDEFINED
                : meter.measure(matrices, task.pieces().count() > 1 ? SAMPLING_STEP : 1);
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
