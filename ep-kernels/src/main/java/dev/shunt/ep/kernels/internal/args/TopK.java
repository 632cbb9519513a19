package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.Tensor;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** The caller's routing, as a field of a kernel's arguments. The device half is in {@code ep/route.cuh}. */
public final class TopK {
    private static final StructLayout STRUCT = new StructLayout("shunt::ep::TopK");
    private static final int IDS = STRUCT.int64("ids");
    private static final int WEIGHTS = STRUCT.int64("weights");
    private static final int ID_BYTES = STRUCT.int32("idBytes");

    private final int offset;

    /** Adds the field to {@code arguments}. */
    public TopK(StructLayout arguments) {
        offset = arguments.struct("topK", STRUCT);
    }

    /** With no weights, each is 1. */
    public void set(ByteBuffer arguments, Tensor ids, @Nullable Tensor weights) {
        arguments
                .putLong(offset + IDS, ids.address())
                .putLong(offset + WEIGHTS, weights == null ? 0 : weights.address())
                .putInt(offset + ID_BYTES, ids.dtype().bytes());
    }

    public void clear(ByteBuffer arguments) {
        arguments.putLong(offset + IDS, 0).putLong(offset + WEIGHTS, 0);
    }

    /** For weights that come after their ids. */
    public void setWeights(ByteBuffer arguments, Tensor weights) {
        arguments.putLong(offset + WEIGHTS, weights.address());
    }

    public boolean isSet(ByteBuffer arguments) {
        return arguments.getLong(offset + IDS) != 0;
    }

    public long id(ByteBuffer arguments, long index) {
        int idBytes = arguments.getInt(offset + ID_BYTES);
        long address = arguments.getLong(offset + IDS) + index * idBytes;
        return idBytes == Long.BYTES ? HostMemory.getLong(address) : HostMemory.getInt(address);
    }

    public float weight(ByteBuffer arguments, long index) {
        long weights = arguments.getLong(offset + WEIGHTS);
        return weights == 0 ? 1 : HostMemory.getFloat(weights + index * Float.BYTES);
    }
}
