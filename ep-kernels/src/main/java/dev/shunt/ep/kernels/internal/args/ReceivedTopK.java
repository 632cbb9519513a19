package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.Tensor;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** The ids and weights of received rows, as a field of a kernel's arguments. See {@code ep/received_topk.cuh}. */
public final class ReceivedTopK {
    private static final StructLayout STRUCT = new StructLayout("shunt::ep::ReceivedTopK");
    private static final int EXPERT_IDS = STRUCT.int64("expertIds");
    private static final int IDS = STRUCT.int64("ids");
    private static final int WEIGHTS = STRUCT.int64("weights");
    private static final int ID_BYTES = STRUCT.int32("idBytes");

    private final int offset;

    /** Adds the field to {@code arguments}. */
    public ReceivedTopK(StructLayout arguments) {
        offset = arguments.struct("receivedTopK", STRUCT);
    }

    public void bind(ByteBuffer arguments, PlacementTables tables) {
        arguments.putLong(offset + EXPERT_IDS, tables.receivedIds());
    }

    public void set(ByteBuffer arguments, @Nullable Tensor ids, @Nullable Tensor weights) {
        arguments
                .putLong(offset + IDS, ids == null ? 0 : ids.address())
                .putInt(offset + ID_BYTES, ids == null ? 0 : ids.dtype().bytes())
                .putLong(offset + WEIGHTS, weights == null ? 0 : weights.address());
    }

    public long ids(ByteBuffer arguments) {
        return arguments.getLong(offset + IDS);
    }

    /** 0 if they are not wanted. */
    public int idBytes(ByteBuffer arguments) {
        return arguments.getInt(offset + ID_BYTES);
    }

    public boolean hasIds(ByteBuffer arguments) {
        return arguments.getInt(offset + ID_BYTES) != 0;
    }

    /** For host kernels: writes whichever of the two tensors there are. An expert of -1 is none. */
    public void write(ByteBuffer arguments, long index, int localExpert, float weight) {
        long weights = arguments.getLong(offset + WEIGHTS);
        if (weights != 0) {
            HostMemory.putFloat(weights + index * Float.BYTES, weight);
        }
        writeId(arguments, index, localExpert);
    }

    /** The same, for the id alone. */
    public void writeId(ByteBuffer arguments, long index, int localExpert) {
        long known = arguments.getLong(offset + EXPERT_IDS) + (long) localExpert * Integer.BYTES;
        int id = localExpert < 0 ? -1 : HostMemory.getInt(known);
        int idBytes = arguments.getInt(offset + ID_BYTES);
        long address = arguments.getLong(offset + IDS) + index * idBytes;
        if (idBytes == Long.BYTES) {
            HostMemory.putLong(address, id);
        } else if (idBytes == Integer.BYTES) {
            HostMemory.putInt(address, id);
        }
    }
}
