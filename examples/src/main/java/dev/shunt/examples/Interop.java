package dev.shunt.examples;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.DlPack;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.io.ArrowTensors;
import dev.shunt.io.Safetensors;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;

/** One stretch of host memory, seen by NIO, DLPack and Arrow in turn with no copy, and then quantized and saved. */
public final class Interop {
    private Interop() {}

    public static void main(String[] arguments) throws IOException {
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
                saveAndLoad(view, numbers, stream);
                System.out.println("quantized " + view + " in place of "
                        + vector.getField().getType());
            }
        }
    }

    private static void saveAndLoad(Tensor values, float[] numbers, Stream stream) throws IOException {
        Path path = Files.createTempFile("interop", ".safetensors");
        Map<String, Tensor> weights = new HashMap<>();
        try {
            Safetensors.write(path, Map.of("embedding", values), Map.of(), stream);
            load(path, Device.cpu(), stream, weights);
            weights.values().forEach(loaded -> Values.expect(loaded, numbers, 1.0 / 14, stream));
        } finally {
            weights.values().forEach(Tensor::close);
            Files.delete(path);
        }
    }

    private static void load(Path path, Device device, Stream stream, Map<String, Tensor> weights) {
        try (Safetensors file = Safetensors.open(path)) {
            for (String name : file.names()) {
                Tensor tensor = device.allocate(file.dtype(name), file.shape(name));
                weights.put(name, tensor);
                file.read(name, tensor, stream);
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
