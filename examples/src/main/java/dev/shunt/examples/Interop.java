package dev.shunt.examples;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.DlPack;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.io.ArrowTensors;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import java.nio.ByteBuffer;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;

/** One stretch of host memory, seen by NIO, DLPack and Arrow in turn with no copy, and then quantized. */
public final class Interop {
    private Interop() {}

    public static void main(String[] arguments) {
        float[] numbers = Values.random(1, 4 * 256);
        try (Stream stream = Device.cpu().newStream();
                BufferAllocator allocator = new RootAllocator()) {
            Tensor original = Tensor.wrap(ByteBuffer.allocateDirect(4 * 256 * 2), DType.BF16, 4, 256);
            long managed = DlPack.export(original, Device.cpu()); // a DLManagedTensorVersioned*
            try (Tensor imported = DlPack.adopt(managed);
                    FieldVector vector = ArrowTensors.vectorOf("embedding", imported, allocator)) {
                Tensor view = ArrowTensors.view(vector); // BF16 [4, 256], at the same address

                Values.write(numbers, original, stream);
                roundTrip(Device.cpu(), view, stream);
                Values.expect(original, numbers, 1.0 / 14, stream);
                System.out.println("quantized " + view + " in place of "
                        + vector.getField().getType());
            }
        }
    }

    private static void roundTrip(Device device, Tensor values, Stream stream) {
        Quantizer quantizer = Quantizer.create(device, Recipe.fp8(128, 128), DType.BF16); // compiles
        try (Quantized weights = quantizer.allocate(ScaleLayout.ROW_MAJOR, values.shape())) {
            quantizer.quantize(values, weights, stream); // no allocation; may be captured
            quantizer.dequantize(weights, values, stream);
            stream.synchronize();
        }
    }
}
