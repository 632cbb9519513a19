package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.model.StoredModel;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;

/** Reads boxes of a model's tensors from its files, into host memory. */
record ShardLoader(StoredModel model) {
    private static final long MOST_AT_ONCE = 1 << 28;

    /** In row-major order, from {@code address}. */
    void load(ModelTensor tensor, long[] offset, long[] shape, long address) {
        long[] whole = tensor.lengths();
        int outermost = tensor.isStack() ? 1 : 0;
        // The dimensions after this one are taken whole, so a run of the file spans them.
        int inner = Math.max(whole.length - 1, outermost);
        while (inner > outermost && shape[inner] == whole[inner]) {
            inner--;
        }
        long runBytes = productOf(shape, inner, shape.length) * tensor.dtype().bytes();
        for (long run = 0; runBytes > 0 && run < productOf(shape, 0, inner); run++) {
            long first = 0;
            for (int dimension = outermost; dimension < whole.length; dimension++) {
                long within = dimension < inner ? run / productOf(shape, dimension + 1, inner) % shape[dimension] : 0;
                first = first * whole[dimension] + offset[dimension] + within;
            }
            String member =
                    tensor.members().get(tensor.isStack() ? (int) (offset[0] + run / productOf(shape, 1, inner)) : 0);
            for (long done = 0; done < runBytes; done += MOST_AT_ONCE) {
                ByteBuffer bytes = HostMemory.slice(
                        address + run * runBytes + done, (int) Math.min(MOST_AT_ONCE, runBytes - done));
                model.read(member, first * tensor.dtype().bytes() + done, bytes);
            }
        }
    }

    private static long productOf(long[] lengths, int from, int to) {
        long product = 1;
        for (int dimension = from; dimension < to; dimension++) {
            product *= lengths[dimension];
        }
        return product;
    }
}
