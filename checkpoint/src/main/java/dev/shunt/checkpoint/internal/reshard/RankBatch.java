package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.rank.Slice;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.LinkedHashMap;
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

    /** @param target this rank's number among the targets, which is negative for a source */
    void add(TensorTransfer transfer, int rank, int target, ReshardPlan.Builder plan) {
        ModelTensor tensor = transfer.tensor();
        Sharding sharding = transfer.source().sharding();
        Shard held = sharding.boxOf(rank, tensor.lengths())
                .map(box -> Shard.of(load(tensor, box.offset(), box.shape()), sharding, tensor.lengths()))
                .orElse(Shard.NONE);
        Shard wanted = target < 0
                ? Shard.NONE
                : transfer.slices()
                        .apply(target)
                        .map(slice -> targetOf(transfer, slice))
                        .orElse(Shard.NONE);
        transfer.recipe()
                .ifPresentOrElse(
                        recipe -> plan.add(tensor.name(), held, wanted, recipe),
                        () -> plan.add(tensor.name(), held, wanted));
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

    private Shard targetOf(TensorTransfer transfer, Slice slice) {
        ModelTensor tensor = transfer.tensor();
        long[] shape = slice.localShape();
        Shard shard = Shard.of(result(tensor.name(), transfer.keepsFp8() ? DType.E4M3 : tensor.dtype(), shape));
        for (Slice.Piece piece : slice.pieces()) {
            Box box = Box.whole(tensor.lengths());
            for (int axis = 0; axis < shape.length; axis++) {
                Slice.Range range = piece.ranges().get(axis);
                box = box.narrow(axis, range.start(), range.length());
            }
            shard = shard.withBox(
                    tensor.name(),
                    box,
                    piece.localOffset().stream().mapToLong(Long::longValue).toArray());
        }
        if (!transfer.keepsFp8()) {
            return shard;
        }
        Recipe recipe = transfer.recipe().orElseThrow();
        return shard.withScales(
                result(transfer.scalesName(), recipe.scaleType(), recipe.scaleShape(shape)), ScaleLayout.ROW_MAJOR);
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
