package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Shard;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** One rank's memory for some tensors that are resharded together: its sources, loaded, or its targets. */
final class RankBatch implements AutoCloseable {
    private static final int MOST_AT_ONCE = 1 << 28;

    private final Cleanup cleanup = new Cleanup();
    private final Device device;
    private final Stream stream;
    private final ShardLoader loader;
    private final Map<String, Tensor> results = new LinkedHashMap<>();

    RankBatch(Device device, Stream stream, ShardLoader loader) {
        this.device = device;
        this.stream = stream;
        this.loader = loader;
    }

    /** What a target rank's file gets of a tensor. */
    static List<StoredTensor> resultsOf(TensorReshard reshard, int rank) {
        ModelTensor tensor = reshard.tensor();
        return reshard.target()
                .sharding()
                .boxOf(rank, tensor.lengths())
                .map(Box::shape)
                .map(shape -> {
                    if (reshard.keepsFp8()) {
                        return WeightNames.quantized(
                                tensor.stored(shape), reshard.recipe().orElseThrow());
                    }
                    return tensor.scaled()
                            .map(scaled -> List.of(
                                    tensor.stored(shape),
                                    scaled.scales().stored(scaled.blocks().scaleShape(shape))))
                            .orElse(List.of(tensor.stored(shape)));
                })
                .orElse(List.of());
    }

    void add(TensorReshard reshard, int rank, ReshardPlan.Builder plan) {
        ModelTensor tensor = reshard.tensor();
        Shard source = reshard.source()
                .sharding()
                .boxOf(rank, tensor.lengths())
                .map(box -> sourceOf(reshard, box))
                .orElse(Shard.NONE);
        Shard target = reshard.target()
                .sharding()
                .boxOf(rank, tensor.lengths())
                .map(box -> targetOf(reshard, box))
                .orElse(Shard.NONE);
        if (tensor.scaled().isPresent()) {
            plan.addScaled(tensor.name(), source, target, tensor.scaled().get().blocks());
        } else if (reshard.recipe().isPresent()) {
            plan.add(tensor.name(), source, target, reshard.recipe().get());
        } else {
            plan.add(tensor.name(), source, target);
        }
    }

    /** Once the plan has run. */
    void write(SafetensorsOutput file) throws IOException {
        for (Map.Entry<String, Tensor> result : results.entrySet()) {
            Tensor tensor = result.getValue();
            try (Cleanup temporary = new Cleanup()) {
                long address = onHost(tensor, temporary);
                for (long done = 0; done < tensor.bytes(); done += MOST_AT_ONCE) {
                    ByteBuffer bytes = partOf(tensor, address, done);
                    if (device.isCuda()) {
                        ((BackendStream) stream).download(tensor.address() + done, bytes);
                    }
                    file.write(result.getKey(), done, bytes);
                }
            }
        }
    }

    private Shard sourceOf(TensorReshard reshard, Box box) {
        ModelTensor tensor = reshard.tensor();
        Shard shard = Shard.of(
                load(tensor, box.offset(), box.shape()), reshard.source().sharding(), tensor.lengths());
        return tensor.scaled()
                .map(scaled -> {
                    // Rounded down: if a boundary is inside a block, the plan is refused before these are used.
                    long[] offset = scaled.blocks()
                            .scaleShape(Arrays.stream(box.offset())
                                    .map(index -> index + 1)
                                    .toArray());
                    long[] first = Arrays.stream(offset).map(index -> index - 1).toArray();
                    return shard.withScales(
                            load(scaled.scales(), first, scaled.blocks().scaleShape(box.shape())),
                            ScaleLayout.ROW_MAJOR);
                })
                .orElse(shard);
    }

    private Shard targetOf(TensorReshard reshard, Box box) {
        ModelTensor tensor = reshard.tensor();
        Shard shard = Shard.of(
                result(tensor.name(), reshard.targetType(), box.shape()),
                reshard.target().sharding(),
                tensor.lengths());
        if (tensor.scaled().isEmpty() && !reshard.keepsFp8()) {
            return shard;
        }
        Recipe blocks = reshard.blocks().orElseThrow();
        DType scaleType = tensor.scaled().map(scaled -> scaled.scales().dtype()).orElse(blocks.scaleType());
        String name =
                tensor.scaled().map(scaled -> scaled.scales().name()).orElse(tensor.name() + WeightNames.SCALES_SUFFIX);
        return shard.withScales(result(name, scaleType, blocks.scaleShape(box.shape())), ScaleLayout.ROW_MAJOR);
    }

    private Tensor result(String name, DType dtype, long[] shape) {
        Tensor tensor = cleanup.add(device.allocate(dtype, shape), Tensor::close);
        results.put(name, tensor);
        return tensor;
    }

    private Tensor load(ModelTensor source, long[] offset, long[] shape) {
        Tensor tensor = cleanup.add(device.allocate(source.dtype(), shape), Tensor::close);
        try (Cleanup temporary = new Cleanup()) {
            long address = onHost(tensor, temporary);
            loader.load(source, offset, shape, address);
            for (long done = 0; device.isCuda() && done < tensor.bytes(); done += MOST_AT_ONCE) {
                ((BackendStream) stream).upload(partOf(tensor, address, done), tensor.address() + done);
            }
        }
        return tensor;
    }

    private long onHost(Tensor tensor, Cleanup owner) {
        return device.isCuda()
                ? owner.add(Device.cpu().allocate(DType.UINT8, tensor.bytes()), Tensor::close)
                        .address()
                : tensor.address();
    }

    private static ByteBuffer partOf(Tensor tensor, long address, long done) {
        return HostMemory.slice(address + done, (int) Math.min(MOST_AT_ONCE, tensor.bytes() - done));
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
