package dev.shunt.bench.reshard;

import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Replays;
import dev.shunt.bench.timing.Samples;
import dev.shunt.bench.timing.Timer;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.Noise;
import dev.shunt.test.harness.quant.QuantizerCheck;
import dev.shunt.test.traffic.LinkTraffic;
import java.util.List;

/** Times quantize and dequantize alone. Each rank has a tensor of its own. */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record QuantizeMeter(Recipe recipe, DType dtype, long[] shape) {
    private static final int REPEATS = 10;

    /** On one rank: the tensors, and then as much for the floor, or a little more for the check. */
    public long bytes() {
        return (long) (3.0 * DenseTensor.bytesOf(dtype, shape)
                + 2.0 * DenseTensor.bytesOf(recipe.scaleType(), recipe.scaleShape(shape)));
    }

    /** Collective. */
    public List<Measurement> measure(CommunicatorImpl comm, Replays replays, boolean validate) {
        Device device = comm.device();
        try (Stream stream = device.newStream()) {
            QuantizerCheck check = QuantizerCheck.of(device, stream, recipe, dtype);
            List<Measurement> results =
                    measure(check.quantizer(), new Timer(comm, stream, device.isCuda() ? REPEATS : 1, replays));
            if (validate) {
                check.run(ScaleLayout.ROW_MAJOR, false, shape);
                comm.barrier(); // nothing is printed until every rank has passed
            }
            return results;
        }
    }

    private List<Measurement> measure(Quantizer quantizer, Timer timer) {
        Stream stream = timer.stream();
        try (Tensor values = timer.comm().device().allocate(dtype, shape);
                Quantized quantized = quantizer.allocate(ScaleLayout.ROW_MAJOR, shape)) {
            long movedBytes = values.bytes()
                    + quantized.payload().bytes()
                    + quantized.scales().bytes();
            Samples floor = timer.timeFloor(movedBytes);
            Noise.FINITE.fill(values, stream);
            Samples quantizing = timer.time(() -> quantizer.quantize(values, quantized, stream));
            Samples dequantizing = timer.time(() -> quantizer.dequantize(quantized, values, stream));
            long total = movedBytes * timer.comm().size();
            LinkTraffic.Bytes none = LinkTraffic.Bytes.of(0, 0);
            return List.of(
                    new Measurement("quantize", "local", quantizing, floor, total, none),
                    new Measurement("dequantize", "local", dequantizing, floor, total, none));
        }
    }
}
